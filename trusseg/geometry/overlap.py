"""Overlap of two boolean masks on one grid, and distances between their boundary voxels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from trusseg.geometry.boxes import bounding_box

REGIONS = ("apex", "mid", "base")


class OverlapRatios(NamedTuple):
    """Fractions of 1. Conformity, 1 minus the wrong voxels over the right ones, is None without any overlap."""

    jaccard: float
    conformity: float | None
    precision: float
    recall: float


class SurfaceDistances(NamedTuple):
    """The largest distance, the larger of the two directed 95th percentiles, and the mean over both boundaries."""

    hausdorff_mm: float
    hd95_mm: float
    mean_mm: float


def slice_areas(mask: np.ndarray) -> np.ndarray:
    """How many pixels each Z of an (X, Y, Z) mask has. NumPy counts many times faster when it is given no axis."""
    return np.array([np.count_nonzero(plane) for plane in mask.transpose(2, 0, 1)], int)


def _dice_of_counts(shared: Any, total: Any) -> Any:
    return (2 * shared + (total == 0)) / np.maximum(total, 1)


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """Twice the overlap over the sum of the sizes. Two empty masks score 1.

    >>> dice(np.array([True, True, False]), np.array([False, True, True]))
    0.5
    """
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(_dice_of_counts(np.count_nonzero(first & second), total))


def slice_dice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`dice` for each Z of two (X, Y, Z) masks."""
    return _dice_of_counts(slice_areas(first & second), slice_areas(first) + slice_areas(second))


def overlap_ratios(prediction: np.ndarray, truth: np.ndarray) -> OverlapRatios:
    """Jaccard, conformity, precision and recall. Two empty masks score 1; any other ratio over nothing is 0."""
    predicted = int(np.count_nonzero(prediction))
    true = int(np.count_nonzero(truth))
    if predicted + true == 0:
        return OverlapRatios(1.0, 1.0, 1.0, 1.0)
    right = int(np.count_nonzero(prediction & truth))
    wrong = predicted + true - 2 * right
    return OverlapRatios(
        jaccard=right / (right + wrong),
        conformity=1 - wrong / right if right else None,
        precision=right / max(predicted, 1),
        recall=right / max(true, 1),
    )


def boundary_points_mm(mask: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Centres of the voxels that share a face with the background or the image's edge, as (points, axes)."""
    if not mask.any():
        return np.empty((0, mask.ndim))
    box = bounding_box(mask)
    inner = mask[box]
    indices = np.argwhere(inner & ~ndimage.binary_erosion(inner))
    return (indices + [side.start for side in box]) * spacing_mm


def nearest_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distance from each of `points` to the nearest of `others`; infinite if there are no others."""
    return KDTree(others).query(points)[0]


def surface_distances(first: np.ndarray, second: np.ndarray, spacing_mm: Sequence[float]) -> SurfaceDistances:
    """The Hausdorff distance (Karimi et al., eq. 7), HD95 and mean distance between 2D or 3D boundary voxels.

    All are 0 between two empty masks. With one empty mask they are the diagonal of the box around the other:
    a penalty for training, which no evaluation reports.
    """
    if not first.any() and not second.any():
        return SurfaceDistances(0.0, 0.0, 0.0)
    if not first.any() or not second.any():
        either = first | second
        diagonal = math.hypot(*np.multiply(either[bounding_box(either)].shape, spacing_mm))
        return SurfaceDistances(diagonal, diagonal, diagonal)
    first_points = boundary_points_mm(first, spacing_mm)
    second_points = boundary_points_mm(second, spacing_mm)
    directed = [nearest_distances(first_points, second_points), nearest_distances(second_points, first_points)]
    return SurfaceDistances(
        hausdorff_mm=float(max(distances.max() for distances in directed)),
        hd95_mm=float(max(np.percentile(distances, 95) for distances in directed)),
        mean_mm=float(np.concatenate(directed).mean()),
    )


def gland_regions(has_gland: np.ndarray) -> list[str]:
    """Name each slice, from inferior to superior, by the third of the gland's length that its centre is in.

    >>> gland_regions(np.array([False, True, True, True, True]))
    ['outside', 'apex', 'mid', 'mid', 'base']
    """
    regions = ["outside"] * len(has_gland)
    inside = np.flatnonzero(has_gland)
    if inside.size:
        length = inside[-1] - inside[0] + 1
        for step in range(length):
            third = 3 * (2 * step + 1) // (2 * length)
            regions[inside[0] + step] = REGIONS[third]
    return regions
