"""Telling the kinds of file apart."""

from pathlib import Path
from typing import Literal

Kind = Literal["nifti", "itk", "picture", "dicom"]

SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "nifti": (".nii.gz", ".nii"),
    "itk": (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd"),
    "picture": (".png", ".jpg", ".jpeg", ".tif", ".tiff"),
    "dicom": (".dcm", ".dicom", ".ima"),
}
FORMATS = "DICOM, NIfTI, NRRD, MetaImage, PNG, JPEG or TIFF"


def known_suffix(name: str) -> tuple[Kind | None, str]:
    for kind, suffixes in SUFFIXES.items():
        for suffix in suffixes:
            if name.lower().endswith(suffix):
                return kind, suffix
    return None, ""


def stem(name: str) -> str:
    """A file's name without its format's suffix. Other dots stay, as in a name that is a UID."""
    return name[: len(name) - len(known_suffix(name)[1])]


def is_segmentation(path: Path) -> bool:
    """Whether it is 3D Slicer's kind of NRRD, which holds labels and may be cropped to them."""
    return path.name.lower().endswith(".seg.nrrd")


def has_detached_data(path: Path) -> bool:
    """Whether the file is only a header, so that its bytes say nothing of the voxels."""
    return path.suffix.lower() in (".nhdr", ".mhd")


def kind_of(path: Path) -> Kind | None:
    """By the suffix or, since DICOM files often have none, by their first bytes."""
    if kind := known_suffix(path.name)[0]:
        return kind
    if not path.is_file():
        return None
    try:
        with path.open("rb") as stream:
            start = stream.read(132)
    except OSError:
        return "dicom"  # It may be a slice, so it must be reported and not passed over.
    starts_bare = start[:2] == b"\x08\0" and start[3:4] == b"\0" and b"1.2.840.10008." in start
    return "dicom" if start[128:] == b"DICM" or starts_bare else None
