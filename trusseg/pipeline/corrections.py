"""A user's corrections, from a file, an array or the server. `trusseg.steps.corrections` says what they mean."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from trusseg.geometry.layout import copy_by_slices
from trusseg.io import Case, Image
from trusseg.io.cases import RESULT_FILE
from trusseg.io.formats import kind_of
from trusseg.io.labels import LabelSource, require_labels
from trusseg.io.naming import Label
from trusseg.io.nifti import as_written
from trusseg.results.segmentation import Segmentation
from trusseg.runtime.errors import InputError
from trusseg.steps.corrections import Edits, find_edits, further_edits, name_slices, named_edits
from trusseg.steps.edits import slice_checksums


@dataclass(frozen=True, eq=False)
class PreviousResult:
    """The result that a user went on to edit.

    Attributes:
        mask: boolean, with axes (left, posterior, superior).
        given: for each slice from inferior to superior, whether it was the user's already.
    """

    mask: np.ndarray
    given: np.ndarray


@dataclass(frozen=True, eq=False)
class RecordedResult:
    """What the `result.json` beside an edited mask tells of each slice, from inferior to superior.

    Attributes:
        unchanged: whether the user's slice is still the one that was written.
        given: whether it was the user's already.
    """

    unchanged: np.ndarray
    given: np.ndarray


@dataclass(frozen=True, eq=False)
class Corrections:
    """A user's mask, with what is known about how it was made.

    Attributes:
        mask: boolean, with axes (left, posterior, superior).
        given: for each slice from inferior to superior, whether it counts. None leaves that to be worked out.
        previous: the result that was edited. Without it, the mask is compared with the automatic one.
        touched: slices that count in any case, such as those scribbled on.
        contours: whether the mask was filled from an RTSTRUCT.
    """

    mask: np.ndarray
    given: np.ndarray | None = None
    previous: PreviousResult | RecordedResult | None = None
    touched: np.ndarray | None = None
    contours: bool = False

    def digest(self) -> str:
        """Changes with anything that could change the result."""
        arrays = [self.mask, self.given, self.touched, *(vars(self.previous).values() if self.previous else ())]
        digest = hashlib.sha256(repr([self.contours, *(array is None for array in arrays)]).encode())
        for array in arrays:
            digest.update(b"" if array is None else np.packbits(array).data)
        return digest.hexdigest()

    def edits(self, image: Image, automatic: Callable[[], np.ndarray]) -> Edits:
        """Which slices are the user's. `automatic` gives the uncorrected mask in axial order, and is slow."""
        if self.given is not None:
            return named_edits(self.mask, self.given if self.touched is None else self.given | self.touched, image)
        if isinstance(self.previous, PreviousResult):
            ours, earlier = self.previous.mask, self.previous.given
        elif self.previous:  # The changed slices were overwritten, so the automatic ones stand in for them.
            unchanged = self.previous.unchanged
            ours, earlier = np.where(unchanged, self.mask, automatic()), self.previous.given | ~unchanged
        else:
            ours, earlier = automatic(), None
        return find_edits(self.mask, ours, image, earlier=earlier, touched=self.touched, contours=self.contours)

    def edits_of_further(self, image: Image, automatic: Callable[[], np.ndarray]) -> Edits:
        """The same for a structure after the first."""
        nothing = np.zeros(self.mask.shape[2], bool)
        touched = nothing if self.touched is None else self.touched
        if self.given is not None:
            return Edits(self.mask, self.given | touched, self.given | touched)
        shown = self.previous if isinstance(self.previous, PreviousResult) else PreviousResult(automatic(), nothing)
        return further_edits(self.mask, shown.mask, image, earlier=shown.given, touched=touched, contours=self.contours)


def with_doubts(result: Segmentation, edits: Edits) -> Segmentation:
    """The result, flagged for whatever is doubtful in the corrections: the case, and each slice concerned."""
    first, *others = result.structures
    findings = list(result.findings)
    for wording, concerned in edits.doubts.items():
        if concerned.any():
            reason = wording.format(name_slices(concerned, result.image))
            first = replace(first, review_reasons=(*first.review_reasons, reason))
            for z in np.flatnonzero(concerned):
                findings[z] = replace(findings[z], review_reasons=(*findings[z].review_reasons, reason))
    return replace(result, structures=[first, *others], findings=tuple(findings))


def _recorded_beside(path: Path, mask: np.ndarray, image: Image) -> RecordedResult | None:
    """None unless the folder holds a record of a result with which the mask, in the file's order, shares an outline."""
    try:
        record = json.loads(path.with_name(RESULT_FILE).read_bytes())
        written, given = record["slice_checksums"], [bool(entry["corrected"]) for entry in record["slices"]]
        checksums = slice_checksums(mask.reshape(image.voxels.shape), image.slice_axis)
        unchanged = [now == then for now, then, _ in zip(checksums, written, given, strict=True)]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    recorded = RecordedResult(np.array(unchanged)[image.stored_slices], np.array(given)[image.stored_slices])
    return recorded if image.axial(mask)[..., recorded.unchanged].any() else None


def is_rtstruct(path: Path) -> bool:
    """Whether a label file holds contours."""
    if kind_of(path) != "dicom":
        return False
    from trusseg.io.dicom.files import read_header  # NIfTI must work without pydicom.

    return read_header(path).get("Modality") == "RTSTRUCT"


def _from_file(source: LabelSource, image: Image, label: Label) -> Corrections:
    mask, path = source.read_onto(as_written(image), label) != 0, source.files[0]
    if is_rtstruct(path):
        return Corrections(image.axial(mask), contours=True)
    return Corrections(image.axial(mask), previous=_recorded_beside(path, mask, image))


def _from_array(mask: np.ndarray, image: Image) -> Corrections:
    if mask.shape != image.stored_shape:
        raise InputError(
            f"{image.name}: its shape is {image.stored_shape}, and the corrections' must be, not {mask.shape}"
        )
    values = mask.ravel("K")
    if len(np.unique(values[values != 0])) > 1:
        raise InputError(f"{image.name}: the corrections hold several values; give a mask of one structure alone")
    return Corrections(copy_by_slices(image.axial(mask), bool))


def only_label(path: Path) -> LabelSource:
    """The one label that a file or folder holds."""
    source, *others = require_labels(path).values()
    if others:
        raise InputError(f"{source.files[0].parent}: it holds several labels; name the one that corrects this scan")
    return source


def make_corrections(
    source: str | Path | LabelSource | np.ndarray | Corrections | None,
    image: Image,
    slices: Sequence[int] | None,
    label: Label = None,
) -> Corrections | None:
    """From a label file on the image's grid, or an array of its shape. `slices` are indices along its slice axis."""
    if source is None:
        if slices is not None:
            raise InputError(f"{image.name}: `corrected_slices` are named, but it has no corrections; give those too")
        return None
    if isinstance(source, str | os.PathLike):
        source = only_label(Path(source))
    if isinstance(source, LabelSource):
        source = _from_file(source, image, label)
    elif not isinstance(source, Corrections):
        source = _from_array(np.asarray(source), image)
    if slices is None:
        return source
    count = len(image.stored_slices)
    if outside := [index for index in slices if index not in range(count)]:
        raise InputError(f"{image.name}: it has no slice {outside[0]}; count from 0 to {count - 1}")
    return replace(source, given=np.isin(image.stored_slices, slices))


def match_corrections(cases: Sequence[Case], path: Path) -> tuple[list[Case], dict[str, LabelSource]]:
    """The cases that are no corrections themselves, and their corrections by name. One file suits a single case."""
    sources = require_labels(path)
    labels = {file.resolve() for source in sources.values() for file in source.files}
    cases = [case for case in cases if not (case.files and case.files[0].resolve() in labels)]
    if len(cases) == len(sources) == 1 and path.is_file():
        return cases, {cases[0].name: next(iter(sources.values()))}
    matched = {case.name: sources.pop(case.name.casefold()) for case in cases if case.name.casefold() in sources}
    if sources:  # A misspelt one would be dropped unnoticed.
        spare = (source.files[0] for source in sources.values())
        raise InputError("\n".join(f"{file}: no input case has this name; rename or move it" for file in spare))
    return cases, matched
