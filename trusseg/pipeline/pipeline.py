"""The one inference pipeline. A bundle's `inference.json` supplies its parts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.transforms import Compose

from trusseg.bundle import read_metadata, structures_of
from trusseg.devices import choose_device
from trusseg.geometry.margins import check_directions
from trusseg.io import Image
from trusseg.networks import BoundaryCompletion
from trusseg.pipeline.correction_sets import CorrectionSet
from trusseg.pipeline.corrections import Corrections, with_doubts
from trusseg.pipeline.hints import crop_hint
from trusseg.pipeline.options import Options
from trusseg.pipeline.result import to_segmentation
from trusseg.results.segmentation import Segmentation
from trusseg.runtime.errors import InputError, plain_input_errors
from trusseg.steps.corrections import Edits
from trusseg.transforms import OutlineFurtherd
from trusseg.transforms.base import (
    CORRECTED,
    DRAWN,
    ENDS,
    FIXED,
    FURTHER,
    FURTHER_EDITS,
    SOURCE,
    TURNED,
    Data,
    array_of,
)


def _options(transform: object) -> tuple[str, dict[str, object]]:
    """A transform's name, and those of its attributes that are numbers, text or lists of them."""
    plain = {
        name: value
        for name, value in vars(transform).items()
        if all(isinstance(item, int | float | str) for item in (value if isinstance(value, list | tuple) else [value]))
    }
    return type(transform).__name__, plain


def _against_ends(image: Image, edits: Edits, ends: tuple[int, int] | None) -> np.ndarray:
    """The slices of the corrections that are outlined past the ends, or empty between them. None may be the user's."""
    z = np.arange(len(edits.fixed))
    if ends is None:
        return np.zeros(len(z), bool)
    against = edits.mask.any(axis=(0, 1)) != ((z >= ends[0]) & (z <= ends[1]))
    if (users := image.stored_slices[against & edits.corrected]).size:
        raise InputError(f"{image.name}: the corrections of slice {users[0]} contradict `ends`; change one of the two")
    return against


class Pipeline:
    """Preprocessing, network and postprocessing. It keeps nothing between calls, so threads may share it.

    Args:
        preprocessing: takes {"image": an `Image`} to a (1, X, Y, Z) volume on the working grid.
        inferer: runs `network` on a batch of one such volume.
        postprocessing: takes its output, under "pred", to a mask on the input's grid.
        device: where the network runs; by default a GPU if there is one.
        bundle_root: the folder that holds the bundle's metadata and models.
    """

    def __init__(
        self,
        *,
        preprocessing: Compose,
        network: torch.nn.Module,
        inferer: Inferer,
        postprocessing: Compose,
        device: str | torch.device | None,
        bundle_root: str | Path,
    ) -> None:
        self.preprocessing, self.inferer, self.postprocessing = preprocessing, inferer, postprocessing
        self.device, self.bundle_root = choose_device(device), Path(bundle_root)
        self.network: torch.nn.Module = network.to(self.device)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The content of the bundle's `metadata.json`."""
        return read_metadata(self.bundle_root)

    @property
    def structures(self) -> list[str]:
        """The names of what the model outlines."""
        return structures_of(self.metadata)

    @property
    def further_count(self) -> int:
        """How many structures follow the first. It is known before training has written the metadata."""
        return sum(len(step.names) for step in self.postprocessing.transforms if isinstance(step, OutlineFurtherd))

    def settings(self) -> list[object]:
        """What decides a result beside the files in `models/`: the bundle's metadata and each step's options."""
        steps = (*self.preprocessing.transforms, self.inferer, *self.postprocessing.transforms)
        return [self.metadata, *map(_options, steps)]

    def infer(self, image: Image, hint: Sequence[float] | None = None) -> Data:
        """The transforms' dictionary before postprocessing, with the members' probabilities under "pred"."""
        with plain_input_errors():
            data = {**self.preprocessing({"image": image}), SOURCE: image}
        if hint is not None and not isinstance(self.network, BoundaryCompletion):
            raise InputError(
                f"{image.name}: only the boundary-completion model takes a centre or box; set `model` to bcrnn"
            )
        crop = [] if hint is None else [crop_hint(hint, image, data["image"].affine.numpy()).to(self.device)]
        with torch.autocast(self.device.type, enabled=False):  # The inferer chooses the precision, not the caller.
            data["pred"] = self.inferer(data["image"][None].to(self.device), self.network, *crop)[0]
        return data

    def _automatic_mask(self, automatic: Callable[[], Data], name: str) -> np.ndarray:
        data = automatic()
        mask = array_of(data["pred"])[0] if name == self.structures[0] else data[FURTHER][name].mask
        return data[SOURCE].axial(mask) > 0

    def __call__(
        self, image: Image, options: Options | None = None, corrections: Corrections | CorrectionSet | None = None
    ) -> Segmentation:
        """Segment an image that was read with `options`. `corrections` are those that the options name, as read."""
        options = options or Options()
        result = replace(self._outline(image, options, corrections), protocol=options.clinic_protocol)
        if result.protocol:
            _ = result.structure_set  # A rule that lacks a structure fails now, and not when the result is saved.
        return result

    def _outline(self, image: Image, options: Options, corrections: Corrections | CorrectionSet | None) -> Segmentation:
        ends = options.axial_ends(image)
        data = self.infer(image, options.hint)
        if ends is not None:
            data[ENDS] = ends
        for margins in options.all_margins:
            check_directions(image, margins, data["image"].meta.get(TURNED, False))
        by_name = {self.structures[0]: corrections} if isinstance(corrections, Corrections) else {**(corrections or {})}
        first = by_name.pop(self.structures[0], None)
        automatic = partial(self._automatic_mask, cache(partial(self.postprocessing, {**data})))
        data[FURTHER_EDITS] = {
            name: drawn.edits_of_further(image, partial(automatic, name)) for name, drawn in by_name.items()
        }
        if first is None:
            return to_segmentation(self.postprocessing(data), self.metadata, options.margins)
        edits = first.edits(image, partial(automatic, self.structures[0]))
        data |= {DRAWN: edits.mask, FIXED: edits.fixed & ~_against_ends(image, edits, ends), CORRECTED: edits.corrected}
        return with_doubts(to_segmentation(self.postprocessing(data), self.metadata, options.margins), edits)
