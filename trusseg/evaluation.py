"""Scoring masks against reference labels. `docs/evaluation.md` states the definitions. Dice is in per cent."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trusseg.errors import InputError
from trusseg.io import Image, read_mask
from trusseg.io.cases import MASK_FILE, by_case, case_name, image_files
from trusseg.io.read import FORMATS, check_same_grid
from trusseg.metrics import REGIONS, dice, gland_regions, surface_distances

FORMAT_VERSION = 1
CASE_COLUMNS = (
    *("case", "dice", "hd95_mm", "mean_surface_distance_mm"),
    *("volume_ml", "reference_volume_ml", "volume_error_percent", "failure"),
)
SLICE_COLUMNS = ("case", "slice", "region", "dice", "hausdorff_mm")


class CaseScore(NamedTuple):
    """A row of `CASE_COLUMNS`, and one of `SLICE_COLUMNS` for each slice on which either mask has gland."""

    row: dict[str, Any]
    slices: list[dict[str, Any]]


def score_case(name: str, prediction: np.ndarray, reference: Image, failure: str | None = None) -> CaseScore:
    """Score a boolean mask whose axes are (left, posterior, superior). Distances need a known spacing."""
    truth = reference.axial(reference.voxels)
    spacing_mm = reference.axial_spacing_mm.tolist()
    in_millimetres = all(reference.known_steps[axis] for axis in reference.plane_axes)
    stored_index = reference.stored_slices
    slices = []
    for z, region in enumerate(gland_regions(truth.any(axis=(0, 1)))):
        pair = prediction[..., z], truth[..., z]
        if pair[0].any() or pair[1].any():
            distance = surface_distances(*pair, spacing_mm[:2]).hausdorff_mm if in_millimetres else None
            values = (name, int(stored_index[z]), region, 100 * float(dice(*pair)), distance)
            slices.append(dict(zip(SLICE_COLUMNS, values, strict=True)))

    distances = None
    if in_millimetres and truth.shape[2] == 1:
        distances = surface_distances(prediction[..., 0], truth[..., 0], spacing_mm[:2])
    elif in_millimetres and reference.slice_distance_mm:
        distances = surface_distances(prediction, truth, spacing_mm)
    size = np.count_nonzero(truth)
    row = {
        "case": name,
        "dice": 0.0 if failure else 100 * float(dice(prediction, truth)),
        "hd95_mm": distances.hd95_mm if distances else None,
        "mean_surface_distance_mm": distances.mean_mm if distances else None,
        "volume_ml": reference.volume_ml(prediction),
        "reference_volume_ml": reference.volume_ml(truth),
        "volume_error_percent": float(100 * (np.count_nonzero(prediction) / size - 1)) if size else None,
        "failure": failure,
    }
    return CaseScore(row, sorted(slices, key=lambda entry: entry["slice"]))


def _known(rows: Iterable[dict[str, Any]], column: str) -> list[float]:
    return [row[column] for row in rows if row[column] is not None]


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def summarise(scores: Sequence[CaseScore]) -> dict[str, Any]:
    """Means over cases, and over the slices of all cases by region. Failures count, as empty masks."""
    rows, slices = [score.row for score in scores], [entry for score in scores for entry in score.slices]
    regions = {}
    for region in ("all", *reversed(REGIONS), "outside"):
        chosen = [entry for entry in slices if region in ("all", entry["region"])]
        distances = _known(chosen, "hausdorff_mm")
        regions[region] = {
            "slices": len(chosen),
            "dice": _mean(_known(chosen, "dice")),
            "hausdorff_mm": _mean(distances),
            "hausdorff_p95_mm": float(np.percentile(distances, 95)) if distances else None,
        }
    return {
        "cases": len(rows),
        "failures": len(_known(rows, "failure")),
        **{column: _mean(_known(rows, column)) for column in ("dice", "hd95_mm", "mean_surface_distance_mm")},
        "absolute_volume_error_percent": _mean([abs(error) for error in _known(rows, "volume_error_percent")]),
        "slices": regions,
    }


def _masks_in(path: Path) -> list[Path]:
    """One mask, a folder of masks, `predict`'s output, or a data set's labels."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder; check the path")
    if not path.is_dir():
        return [path]
    if (path / MASK_FILE).exists():
        return [path / MASK_FILE]
    return sorted(path.glob(f"[!.]*/{MASK_FILE}")) or image_files(
        path / "labels" if (path / "labels").is_dir() else path
    )


def _only(paths: Sequence[Path]) -> Path:
    if len(paths) > 1:
        raise InputError(f"{paths[0]}: {paths[1].name} has the same case name; keep one of them")
    return paths[0]


def _read_prediction(path: Path, reference: Image, label: int | None) -> np.ndarray:
    """`label` is about the references; it applies to a prediction only if that has several values too."""
    mask = read_mask(path, label, if_several=True)
    check_same_grid(mask, reference)
    return mask.axial(mask.voxels)


def evaluate(predictions: Path, labels: Path, label: int | None = None) -> Iterator[CaseScore]:
    """Score every label's case. A prediction that is missing, unreadable or on another grid is a failure."""
    predicted, references = by_case(_masks_in(predictions)), by_case(_masks_in(labels))
    if not references:
        raise InputError(f"{labels}: this folder holds no {FORMATS} file; name the folder that the labels are in")
    if predictions.is_file() and labels.is_file():
        predicted = {key: [predictions] for key in references}
    any_gland = False
    for key, paths in references.items():
        name, reference = case_name(paths[0]), read_mask(_only(paths), label)
        any_gland = any_gland or bool(reference.voxels.any())
        try:
            if key not in predicted:
                raise InputError(f"{name}: its prediction is missing from {predictions}; run `trusseg predict` on it")
            score = score_case(name, _read_prediction(_only(predicted[key]), reference, label), reference)
        except InputError as error:
            score = score_case(name, np.zeros_like(reference.axial(reference.voxels)), reference, str(error))
        yield score
    if label is not None and not any_gland:
        raise InputError(f"{labels}: no voxel has the value {label}; check --label")
