"""Finding and naming the cases in files and folders."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from trusseg.errors import InputError
from trusseg.io.read import FORMATS, SUFFIXES

MASK_FILE = "mask.nii.gz"
RESULT_FILE = "result.json"
SUMMARY_FILE = "summary.csv"


class Case(NamedTuple):
    name: str
    path: Path


def case_name(path: Path) -> str:
    """A file's name without its format's suffix. The mask in one of `predict`'s folders has that folder's name."""
    if path.name == MASK_FILE:
        return path.absolute().parent.name
    suffix = next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), path.suffix)
    return path.name[: len(path.name) - len(suffix)].strip(". ") or "case"


def image_files(folder: Path) -> list[Path]:
    """The images directly in a folder, hidden files aside."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".") and not path.is_dir()
    )


def by_case(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Group files by case name in lower case, as Windows and macOS would."""
    groups = defaultdict(list)
    for path in paths:
        groups[case_name(path).casefold()].append(path)
    return dict(groups)


def find_cases(inputs: Iterable[str | Path]) -> list[Case]:
    """The cases in files and folders, each once. Namesakes get `_2`, `_3` and so on, in the order given."""
    paths: dict[Path, Path] = {}
    for given in map(Path, inputs):
        found = image_files(given) if given.is_dir() else [given]
        if not found:
            raise InputError(f"{given}: this folder holds no {FORMATS} file; name the folder that the images are in")
        for path in found:
            paths.setdefault(path.parent.resolve() / path.name, path)

    groups = by_case(paths.values())
    taken = {*groups, SUMMARY_FILE}
    cases = []
    for key, namesakes in groups.items():
        number = 1
        for path in namesakes:
            name = case_name(path)
            if path != namesakes[0] or key == SUMMARY_FILE:
                while f"{key}_{(number := number + 1)}" in taken:
                    pass
                name = f"{name}_{number}"
                taken.add(name.casefold())
            cases.append(Case(name, path))
    return cases
