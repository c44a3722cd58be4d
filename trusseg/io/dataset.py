"""A labelled data set: `images/`, `labels/` with matching names, and optionally `patients.csv`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trusseg.errors import InputError
from trusseg.io.cases import by_case, case_name, image_files
from trusseg.io.image import Image
from trusseg.io.read import FORMATS, SUFFIXES, check_same_grid, read_image, read_mask
from trusseg.io.tables import read_columns


class LabelledCase(NamedTuple):
    name: str
    patient: str
    image: Image
    mask: Image


def _child(folder: Path, name: str) -> Path:
    """The entry of that name in any letter case, or the path where it would be."""
    return next((path for path in sorted(folder.glob("*")) if path.name.casefold() == name), folder / name)


def _read_patients(path: Path) -> dict[str, str]:
    """Patients by case, both in lower case. A case may be listed by its file's name."""
    patients: dict[str, str] = {}
    for case, patient in read_columns(path, ("case", "patient")):
        key = (case_name(Path(case)) if case.lower().endswith(SUFFIXES) else case).casefold()
        if key and patient and patients.setdefault(key, patient.casefold()) != patient.casefold():
            raise InputError(f"{path}: it gives the case {case} to two patients; keep one row")
    return patients


def read_dataset(folder: Path, label: int | None) -> Iterator[LabelledCase | InputError]:
    """Yield each case in turn, or what is wrong with it, so that one pass names every bad case."""
    image_folder, label_folder, table = (_child(folder, name) for name in ("images", "labels", "patients.csv"))
    if not image_folder.is_dir() or not label_folder.is_dir():
        raise InputError(f"{folder}: it needs the folders images and labels, with matching file names")
    images, labels = by_case(image_files(image_folder)), by_case(image_files(label_folder))
    if not images:
        raise InputError(f"{image_folder}: this folder holds no {FORMATS} file; put the scans in it")
    patients = _read_patients(table) if table.exists() else {key: key for key in images}

    for key in sorted(labels.keys() - images.keys()):
        yield InputError(f"{labels[key][0]}: it has no image in {image_folder}; add the image or remove the label")
    for key, (path, *_) in images.items():
        name = case_name(path)
        if key not in patients:
            yield InputError(f"{table}: it gives no patient for the case {name}; add that row")
        try:
            if key not in labels:
                raise InputError(f"{path}: it has no label in {label_folder}; add the label or remove the image")
            for first, *others in (images[key], labels[key]):
                if others:
                    raise InputError(f"{first}: {others[0].name} has the same case name; keep one of them")
            image, mask = read_image(path), read_mask(labels[key][0], label)
            check_same_grid(mask, image)
            if not mask.voxels.any():
                cause = "it is empty" if label is None else f"no voxel has the value {label}"
                raise InputError(f"{mask.name}: {cause}; outline the gland or remove the case")
        except InputError as error:
            yield error
        else:
            yield LabelledCase(name, patients.get(key, key), image, mask)
