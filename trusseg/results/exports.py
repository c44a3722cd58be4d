"""Writing a result's files: the masks and maps, and what planning systems and 3D Slicer import."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from trusseg.geometry.image import LPS_TO_RAS
from trusseg.io import write_nifti
from trusseg.results.formats import FORMAT_FILES

if TYPE_CHECKING:
    from trusseg.results.segmentation import Segmentation

_NEED_SLICE_DISTANCE = ("rtstruct", "seg", "stl")


def write_files(folder: Path, result: "Segmentation", formats: Collection[str] | None) -> list[str]:
    """Write the masks and the files of `formats`. Returns why anything that was asked for is left out.

    Without `formats`, DICOM with positions gets an RTSTRUCT.
    """
    image = result.image
    _write_volumes(folder, result, formats or ())
    exports = [name for name in _NEED_SLICE_DISTANCE if name in (formats or ())]
    omissions = []
    if not all(image.known_steps):
        derives = result.protocol is not None and not all(rule.only_names for rule in result.protocol.rules)
        if wanted := exports + ["margin"] * (result.margins is not None) + ["derived structure"] * derives:
            omissions.append(
                f"{image.name}: the distance between its frames is unknown, so it has a mask but no "
                f"{' or '.join(wanted)}; give the distance in millimetres with `spacing` X Y Z"
            )
        exports = []
    if formats is None and image.dicom and image.dicom.affine is not None:
        exports = ["rtstruct"]
    if exports:
        try:
            _write_exports(folder, result, exports)
        except (ValueError, KeyError, TypeError, AttributeError) as error:  # Its message may quote the patient's data.
            for name in exports:
                (folder / FORMAT_FILES[name]).unlink(missing_ok=True)
            omissions.append(
                f"{image.name}: it has a mask but no {' or '.join(exports)}, because its header cannot be used "
                f"({type(error).__name__}); export the scan again"
            )
    return omissions


def _write_volumes(folder: Path, result: "Segmentation", formats: Collection[str]) -> None:
    image = result.image
    for roi in result.structure_set.rois:
        write_nifti(folder / f"{roi.stem}.nii.gz", roi.mask, image.grid)
    if len(result.structures) > 1:
        write_nifti(folder / "structures" / f"{result.structure}.nii.gz", result.mask, image.grid)
    for name, volume in {"probability": result.probability_map, "uncertainty": result.uncertainty_map}.items():
        if name in formats:
            write_nifti(folder / FORMAT_FILES[name], result.on_input_grid(volume), image.grid)
    if "volume" in formats or image.compounded:  # No input file has the grid of a compounded sweep's mask.
        voxels = image.ultrasound
        write_nifti(folder / FORMAT_FILES["volume"], voxels.view("u1") if voxels.dtype == bool else voxels, image.grid)


def _description(result: "Segmentation") -> str:
    """What a planning system shows beside the structures."""
    parts = ["Automatic and unapproved; for research only.", *result.review_reasons]
    findings = (result.findings, *(structure.findings for structure in result.structures))
    if flagged := len({z for each in findings for z, found in enumerate(each) if found.review_reasons}):
        parts.append(f"Slices flagged for review: {flagged}; see the report.")
    return " ".join(parts + result.notes)


def _write_exports(folder: Path, result: "Segmentation", formats: Collection[str]) -> None:
    """The RTSTRUCT, SEG and STL among `formats`, in one frame of reference, with `images/` if needed.

    Each writer is imported when it is needed, since NIfTI must work without their libraries.
    """
    from trusseg.io.dicom.reference import LONGEST_DESCRIPTION, Structure, source_reference, write_derived_series

    image, rois = result.image, result.structure_set.rois
    reference = source_reference(image)
    if "stl" in formats:
        from trusseg.io.stl import write_stl

        to_lps = reference.affine if reference else LPS_TO_RAS @ image.affine
        for name, roi in zip([FORMAT_FILES["stl"], *(f"{roi.stem}.stl" for roi in rois[1:])], rois, strict=True):
            write_stl(folder / name, roi.mask.reshape(image.voxels.shape), to_lps)
    if "rtstruct" not in formats and "seg" not in formats:
        return
    modality = result.protocol.modality if result.protocol else None
    if reference is None or modality not in (None, reference.frames[0].header.get("Modality")):
        reference = write_derived_series(folder / "images", image, modality or "US")
    structures = [Structure(roi.name, roi.mask, roi.appearance, roi.made_by) for roi in rois]
    content = (structures, reference, _description(result)[:LONGEST_DESCRIPTION], result.needs_review)
    if "rtstruct" in formats:
        from trusseg.io.dicom.rtstruct import write_rtstruct

        write_rtstruct(folder / FORMAT_FILES["rtstruct"], *content, result.structure_set.plan)
    if "seg" in formats:
        from trusseg.io.dicom.seg import write_seg

        write_seg(folder / FORMAT_FILES["seg"], *content)
