"""Shape refinement of the gland, on the working grid."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection

from trusseg.runtime.errors import InputError
from trusseg.runtime.threads import one_blas_thread
from trusseg.shape_model.active_shape import ActiveShapeModel
from trusseg.shape_model.shapes import Shapes
from trusseg.steps.cleaning import without_specks
from trusseg.steps.ends import given_ends
from trusseg.steps.fusion import kohavi_wolpert
from trusseg.steps.refinement import METHODS, close_slices, follow_corrections, refine_shape
from trusseg.steps.resampling import to_working_grid
from trusseg.steps.sweep import Sweep
from trusseg.steps.taper import fit_to_ends
from trusseg.transforms.base import (
    AGREEMENT,
    DRAWN,
    ENDS,
    EXTENT,
    FIXED,
    MEAN,
    REFINED,
    Data,
    PredictionTransform,
    affine_of,
    corrected_slices,
    one_channel,
    sweep_of,
    with_voxels,
)
from trusseg.transforms.cleaning import ChannelTransform
from trusseg.transforms.loading import input_grid


class RefineShaped(PredictionTransform):
    """Refines the slices of a one-channel map whose agreement is under `gate`, then puts in any that the user drew.

    Each `*_key` takes one name for each of `keys`.

    Args:
        method: "none"; "paper", which fits each slice on its own; or "gland", which fits one surface to all slices.
            A single slice, and frames with no known distance, get "paper" in place of "gland".
            Unless it is "none", the user's slices spread to the rest of a sweep. Only "none" suits other structures.
        mean_key, agreement_key: what `FuseMembersd` left.
        drawn_key: the user's boolean (left, posterior, superior) mask on the input's grid, if there is one.
        fixed_key: for each Z, whether it is to be taken from that mask.
        ends_key: the first and last Z, if the user gave them. The map then fills that range, whatever the method.
        extent_key: what `FindEndsd` left, if it ran. "gland" tapers the map towards those ends.
        refined_key: where to leave, for each Z, whether it was changed here and is not fixed.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        method: str,
        shapes: Shapes | None,
        gate: float,
        mean_key: KeysCollection = MEAN,
        agreement_key: KeysCollection = AGREEMENT,
        drawn_key: KeysCollection = DRAWN,
        fixed_key: KeysCollection = FIXED,
        ends_key: KeysCollection = ENDS,
        extent_key: KeysCollection = EXTENT,
        refined_key: KeysCollection = REFINED,
        image_key: str = "image",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, image_key=image_key, allow_missing_keys=allow_missing_keys)
        if method not in METHODS:
            raise InputError(f"there is no refinement {method!r}; choose one of {', '.join(METHODS)}")
        if shapes is None and method != "none":
            raise InputError("this model is not of the gland, and has no shapes to refine with; leave out `refine`")
        self.method, self.shapes, self.gate = method, shapes, gate
        self.other_keys = (
            self.one_for_each_key(mean_key),
            self.one_for_each_key(agreement_key),
            self.one_for_each_key(drawn_key, optional=True),
            self.one_for_each_key(fixed_key, optional=True),
            self.one_for_each_key(ends_key, optional=True),
            self.one_for_each_key(extent_key, optional=True),
            self.one_for_each_key(refined_key),
        )

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        result, image = dict(data), data[self.image_key]
        sweep = sweep_of(image)
        for key, *other_keys in self.key_iterator(result, *self.other_keys):
            mean_key, agreement_key, drawn_key, fixed_key, ends_key, extent_key, refined_key = other_keys
            before, uncertainty = one_channel(data, key), kohavi_wolpert(one_channel(data, mean_key))
            given = corrected_slices(data, fixed_key, self.image_key)
            users_ends = given_ends(data[ends_key], sweep.spacing_mm[2]) if ends_key in data else None
            ends = users_ends or data.get(extent_key)
            with one_blas_thread():
                probability, changed = refine_shape(
                    before,
                    uncertainty,
                    data[agreement_key],
                    sweep,
                    method=self.method,
                    shapes=self.shapes,
                    gate=self.gate,
                    ends=ends,
                )
                if ends and (users_ends or self.method == "gland"):
                    probability = fit_to_ends(probability, ends, sweep.spacing_mm, taper=self.shapes is not None)
                    if not users_ends:  # The gland may go on past the sweep, but nothing is drawn on its padding.
                        probability[..., : sweep.imaged.start] = probability[..., sweep.imaged.stop :] = 0
                if given.any():
                    mask = np.asarray(data[drawn_key])
                    drawn = to_working_grid(mask, input_grid(image), affine_of(image), image.shape[1:3])
                    shapes = None if self.method == "none" else self.shapes
                    probability = follow_corrections(probability, uncertainty, drawn, given, sweep, shapes)
                    if users_ends:
                        filled = fit_to_ends(probability, users_ends, sweep.spacing_mm, taper=False)
                        probability = np.where(given, probability, filled)
            if self.method == "gland":
                probability = without_specks(probability, sweep.spacing_mm, ~given)
            changed |= ((before > 0.5) != (probability > 0.5)).any(axis=(0, 1))
            result[key], result[refined_key] = with_voxels(image, probability[None]), changed & ~given
        return result


class CloseWithActiveShaped(ChannelTransform):
    """Replaces each slice of the RNN's map by the active shape `model`'s fit. `options` are `ChannelTransform`'s."""

    def __init__(self, keys: KeysCollection, *, model: ActiveShapeModel, **options: Any) -> None:
        super().__init__(keys, **options)
        self.model = model

    def apply(self, probability: np.ndarray, sweep: Sweep) -> np.ndarray:
        """The (X, Y, Z) map of the fitted outlines."""
        with one_blas_thread():
            return close_slices(probability, self.model)
