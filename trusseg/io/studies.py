"""A studies folder, as MONAI Label serves it: scans at any depth, and the submitted labels in labels/final."""

import hashlib
from collections import Counter
from pathlib import Path

from trusseg.io.cases import Case, case_name, find_cases

LABELS, SUBMITTED = "labels", "final"


def find_studies(folder: Path) -> list[Case]:
    """Each scan under a name that its own path decides, so that adding a scan cannot hand a label to another."""
    cases = [case for case in find_cases([folder]) if case.files]
    names = []
    for case in cases:
        above = case.path.relative_to(folder).parts[:-1]
        names.append("_".join([*(part for part in above if part.casefold() != "images"), case_name(case.path)])[-150:])
    uses = Counter(name.casefold() for name in names)

    def unique(name: str, case: Case) -> str:
        digest = hashlib.sha256(bytes(case.files[0].relative_to(folder))).hexdigest()
        return name if uses[name.casefold()] == 1 else f"{name}_{digest[:6]}"

    return [case._replace(name=unique(name.lstrip(". "), case)) for name, case in zip(names, cases, strict=True)]


def studies_of(folder: Path) -> Path | None:
    """The studies folder that `folder` is, or holds the submitted labels of. One with other labels is a data set."""
    if folder.resolve().parts[-2:] == (LABELS, SUBMITTED):
        return folder.resolve().parents[1]
    only_submitted = not any(map(Path.is_file, (folder / LABELS).glob("[!.]*")))
    return folder if (folder / LABELS / SUBMITTED).is_dir() and only_submitted else None
