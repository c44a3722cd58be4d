"""Finding and opening MONAI bundles."""

import json
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trusseg.runtime.errors import InputError, one_line

if TYPE_CHECKING:
    from monai.bundle import ConfigParser

FORMAT_VERSION = 2
SHIPPED = ("ensemble", "bcrnn")
METADATA, INFERENCE, TRAIN = (Path("configs", name) for name in ("metadata.json", "inference.json", "train.json"))
WEIGHTS, SHAPES, ACTIVE_SHAPE = (Path("models", name) for name in ("model.pt", "shapes.npz", "active_shape.npz"))
OUT_OF_FOLD = Path("docs", "out_of_fold.csv")


def bundle_root(model: str | Path) -> Path:
    """The folder of a shipped bundle, given its name as a string, or the path itself."""
    return Path(str(files("trusseg.bundles"))) / model if model in SHIPPED else Path(model)


def read_config(root: Path, name: Path) -> dict[str, Any]:
    """One of a bundle's JSON files, as it is written."""
    try:
        return {**json.loads((root / name).read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{root}: not a complete bundle ({name.as_posix()}: {one_line(error)}); "
            f"name a folder that `trusseg train` has finished, or one of: {', '.join(SHIPPED)}"
        ) from error


def read_metadata(root: Path) -> dict[str, Any]:
    """A bundle's metadata, if this version of trusseg can run the bundle."""
    metadata = read_config(root, METADATA)
    ours = metadata.get("trusseg")
    version = ours.get("format_version") if isinstance(ours, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{root}: this bundle was not made by trusseg; name one that `trusseg train` wrote")
    if version > FORMAT_VERSION:
        raise InputError(f"{root}: this bundle has format {version}, from a later trusseg; upgrade trusseg")
    return metadata


def structures_of(metadata: dict[str, Any]) -> list[str]:
    """The names of what a bundle outlines. The first is that of `mask.nii.gz`."""
    return metadata["trusseg"].get("structures") or [metadata["trusseg"]["structure"]]


def checked_structure(name: str) -> str:
    """A structure's name that stays plain text in configs, reports and DICOM."""
    if not re.fullmatch(r"\w[\w .()+-]{0,63}", name):
        raise InputError(f"the structure {name!r} must be a word of up to 64 letters, digits, spaces and ._()+-")
    return name


@dataclass(frozen=True)
class Verbatim:
    """A user's text as a config override. MONAI would run a string that starts with `$`, and follow `@` and `%`."""

    text: str

    def __str__(self) -> str:
        return self.text


def open_config(root: Path, name: Path = INFERENCE, **overrides: Any) -> "ConfigParser":
    """One of a bundle's configs. Give paths as `Path`, and other text from users as `Verbatim`."""
    from monai.bundle import ConfigParser  # It takes seconds, and a command first looks at the bundle.

    return ConfigParser({**read_config(root, name), "bundle_root": root, **overrides})
