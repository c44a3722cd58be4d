"""One scan's result."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import MetaTensor

from trusseg.geometry.margins import Margins, Target
from trusseg.geometry.overlap import slice_areas
from trusseg.io import Image
from trusseg.io.cases import scan_id
from trusseg.io.naming import known_structure
from trusseg.results.folder import recover, write_case, writing_to
from trusseg.results.formats import parse_formats
from trusseg.results.protocol import Protocol
from trusseg.results.record import FORMAT_VERSION, Origin
from trusseg.results.structure_set import StructureSet, build_structure_set
from trusseg.runtime.errors import InputError
from trusseg.steps.edits import slice_checksums
from trusseg.steps.resampling import to_input_grid
from trusseg.transforms.base import affine_of, array_of
from trusseg.version import __version__


@dataclass(frozen=True, eq=False, repr=False)
class Structure:
    """One outlined organ.

    Attributes:
        name: what the model calls it.
        mask: 0 and 1 as uint8, with the input's shape and axis order.
        review_reasons: why it needs a second look as a whole.
        findings: for each axial slice, from inferior to superior. The first structure's are the `Segmentation`'s.
    """

    name: str
    mask: np.ndarray
    review_reasons: tuple[str, ...] = ()
    findings: tuple["SliceFindings", ...] = ()


@dataclass(frozen=True, kw_only=True)
class SliceFindings:
    """What the pipeline knows about one axial slice.

    Attributes:
        agreement: the networks' mean pairwise Dice, from 0 to 1.
        expected_error_mm: how far the outline is likely to be off; None if the model does not estimate it.
        refined: whether a shape model changed the outline.
        corrected: whether the outline is the user's.
        review_reasons: why the slice needs a second look.
    """

    agreement: float
    expected_error_mm: float | None = None
    refined: bool = False
    corrected: bool = False
    review_reasons: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Segmentation:
    """The outlines of one scan, with what a user needs to know about them.

    Attributes:
        image: the scan.
        structures: what was outlined. `mask`, the volume and the two maps are those of the first.
        findings: one for each axial slice, from inferior to superior.
        probability_map: `probability` on the networks' grid, as (1, X, Y, Z) with an affine to RAS millimetres.
        uncertainty_map: `uncertainty` on that grid.
        model_version: the bundle's.
        margins: of the target volume, if one was asked for.
        protocol: the clinic's names and rules, if it gave any.
        name_prefix: a warning in front of each exported name, which is all that some planning systems show.
    """

    image: Image
    structures: list[Structure]
    findings: tuple[SliceFindings, ...]
    probability_map: MetaTensor
    uncertainty_map: MetaTensor
    model_version: str
    margins: Margins | None = None
    protocol: Protocol | None = None
    name_prefix: str = ""

    @property
    def structure(self) -> str:
        """The name of the first structure."""
        return self.structures[0].name

    @property
    def mask(self) -> np.ndarray:
        """The first structure: 0 and 1 as uint8, with the input's shape and axis order."""
        return self.structures[0].mask

    def mask_of(self, name: str) -> np.ndarray:
        """The mask of the structure that has this name, in any letter case or by an alias."""
        return self.structures[known_structure([each.name for each in self.structures], name)].mask

    @cached_property
    def structure_set(self) -> StructureSet:
        """What is exported: `structures` under the protocol's names, those that its rules make, and `target`."""
        outlines = {structure.name: structure.mask for structure in self.structures}
        return build_structure_set(self.image, outlines, self.protocol, self.margins, self.name_prefix)

    @property
    def grown(self) -> Target | None:
        """`target`, with the margins that it really has."""
        return self.structure_set.target.grown if self.structure_set.target else None

    @property
    def target(self) -> np.ndarray | None:
        """The mask grown by the margins. None without them, and where the distance between slices is unknown."""
        return self.grown.mask if self.grown else None

    @property
    def notes(self) -> list[str]:
        """What was left out in reading the scan, where a target falls short of its margins, and the like."""
        return [*self.image.notes, *self.structure_set.notes]

    @cached_property
    def volume_ml(self) -> float | None:
        """None for a single slice, and where the distance between slices is unknown."""
        return self.image.volume_ml(self.mask)

    @cached_property
    def areas_mm2(self) -> np.ndarray:
        """The mask's area on each slice, from inferior to superior."""
        pixel_mm2 = np.linalg.norm(np.cross(*self.image.affine[:3, self.image.plane_axes].T))
        return pixel_mm2 * slice_areas(self.image.axial(self.mask))

    @cached_property
    def extent_mm(self) -> dict[str, float | None]:
        """The sides of the box around the mask, along the image's axes."""
        mask, steps = self.image.axial(self.mask), self.image.axial_spacing_mm
        footprint = mask.max(axis=2)
        filled = (np.flatnonzero(line) for line in (footprint.any(axis=1), footprint.any(axis=0), self.areas_mm2))
        width, height, length = (
            float((np.ptp(indices) + 1) * step) if indices.size else 0.0
            for indices, step in zip(filled, steps, strict=True)
        )
        return {"width": width, "height": height, "length": length if self.image.slice_distance_mm else None}

    @cached_property
    def probability(self) -> np.ndarray:
        """The members' mean probability, before smoothing and refinement, as float32 shaped like the mask."""
        return self.on_input_grid(self.probability_map)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        """Where the outline is in doubt, from 0 to 0.5, as float32 shaped like the mask."""
        return self.on_input_grid(self.uncertainty_map)

    def on_input_grid(self, volume: MetaTensor) -> np.ndarray:
        """One of the two maps, shaped like the mask. Unlike `probability` and `uncertainty`, it is not kept."""
        restored = to_input_grid(array_of(volume)[0], affine_of(volume), self.image, threshold=False)
        return restored.reshape(self.image.stored_shape)

    @property
    def review_reasons(self) -> list[str]:
        """Why the whole case needs a second look. Those of any but the first structure start with its name."""
        first, *others = self.structures
        named = [f"{other.name}: {reason}" for other in others for reason in other.review_reasons]
        return [*first.review_reasons, *named]

    @property
    def needs_review(self) -> bool:
        """Whether there is any reason to review the whole case."""
        return bool(self.review_reasons)

    @cached_property
    def slices(self) -> list[dict[str, Any]]:
        """The slices as `result.json` lists them, in the mask's order along `image.slice_axis`."""
        return [self._slice_entry(z) for z in self.image.stored_slices]

    def _slice_entry(self, z: int) -> dict[str, Any]:
        found = self.findings[z]
        return {
            "z_mm": self._z_mm(z),
            "image_number": self._image_number(z),
            "area_mm2": round(float(self.areas_mm2[z]), 2),
            "agreement": round(found.agreement, 4),
            "expected_error_mm": None if found.expected_error_mm is None else round(found.expected_error_mm, 2),
            "refined": found.refined,
            "corrected": found.corrected,
            "needs_review": bool(found.review_reasons),
            "review_reasons": list(found.review_reasons),
        }

    def _structure_entry(self, structure: Structure) -> dict[str, Any]:
        findings = self.findings if structure is self.structures[0] else structure.findings
        in_order = [findings[z] for z in self.image.stored_slices] if findings else []
        return {
            "name": structure.name,
            "volume_ml": self.image.volume_ml(structure.mask),
            "review_reasons": list(structure.review_reasons),
            "flagged_slices": [
                {"slice": index, "review_reasons": list(found.review_reasons)}
                for index, found in enumerate(in_order)
                if found.review_reasons
            ],
            "corrected_slices": [index for index, found in enumerate(in_order) if found.corrected],
        }

    def _z_mm(self, z: int) -> float | None:
        """Where the middle of an axial slice lies along the patient; None if the slices have no known distance."""
        if not self.image.known_steps[self.image.slice_axis]:
            return None
        middle = (np.array(self.image.axial(self.mask).shape[:2]) - 1) / 2
        return round(float(self.image.axial_affine[2] @ [*middle, z, 1]), 2) + 0.0

    def _image_number(self, z: int) -> int:
        """The number of the DICOM image or frame that a contour on this axial slice refers to."""
        source = self.image.dicom
        if source and source.affine is not None and self.image.slice_axis == 2:
            frame = source.frames[self.image.stored_slices[z]]
            if frame.header.get("NumberOfFrames") not in (None, "", 1):
                return frame.place + 1
            if isinstance(number := frame.header.get("InstanceNumber"), int):
                return int(number)
        return int(z) + 1  # As in the derived series.

    def save(self, folder: str | Path, formats: str | Iterable[str] | None = None) -> None:
        """Write the case's folder as `trusseg predict` does.

        Raises:
            InputError: if the folder holds another scan's result, a corrected one while this is automatic, or an
                edited outline, all of which are kept; or if one of the `formats` cannot be written for this scan.
        """
        folder = Path(folder).resolve()
        chosen = None if formats is None else parse_formats(formats)
        with writing_to(folder):
            recover(folder.parent)
        record = write_case(folder, self, chosen, Origin(scan_ids=(scan_id(self.image),)))
        if record.omissions:
            raise InputError("\n".join(record.omissions))

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        image = self.image
        steps = [
            round(float(mm), 6) if known else None
            for mm, known in zip(image.spacing_mm, image.known_steps, strict=True)
        ]
        return {
            "format_version": FORMAT_VERSION,
            "trusseg_version": __version__,
            "model_version": self.model_version,
            "structure": self.structure,
            "structures": [self._structure_entry(each) for each in self.structures],
            "structure_set": [roi.to_dict(image) for roi in self.structure_set.rois],
            "protocol": self.protocol.digest if self.protocol else None,
            "spacing_mm": steps[:2] if self.mask.ndim == 2 or steps[2] is None else steps,
            "volume_ml": self.volume_ml,
            "extent_mm": self.extent_mm,
            "margins_mm": self.margins._asdict() if self.margins else None,
            "applied_margins_mm": self.grown.applied_mm if self.grown else None,
            "target_cut_off": self.grown.cut_off if self.grown else [],
            "target_volume_ml": None if self.target is None else image.volume_ml(self.target),
            "needs_review": self.needs_review,
            "review_reasons": self.review_reasons,
            "notes": self.notes,
            "slice_axis": image.slice_axis,
            "slices": self.slices,
            "slice_checksums": slice_checksums(self.mask.reshape(image.voxels.shape), image.slice_axis),
        }
