"""The whole gland as a closed surface: its log radius in every direction, in spherical harmonics.

Volumes are (X, Y, Z) towards left, posterior and superior, and positions are millimetres from the first voxel.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from trusseg.geometry.boxes import bounding_box, widened

DEGREE = 8
_DEGREES = np.repeat(np.arange(DEGREE + 1), 2 * np.arange(DEGREE + 1) + 1)
_ORDERS = np.arange(len(_DEGREES)) - _DEGREES * (_DEGREES + 1)
_ROWS, _COLUMNS = 90, 180  # The table of directions, in steps of two degrees.
_MOST_POINTS = 2000
_STRAY_MM = 5  # However uncertain a point is, this far from the surface it has lost most of its pull.


class GlandModel(NamedTuple):
    """A Gaussian over the harmonics' coefficients."""

    mean: np.ndarray
    covariance: np.ndarray


class Boundary(NamedTuple):
    """Points where a map crosses 0.5: (N, 3) positions, how far off each may be, and the area that each stands for."""

    points_mm: np.ndarray
    error_mm: np.ndarray
    area_mm2: np.ndarray


class Surface(NamedTuple):
    centre_mm: np.ndarray
    coefficients: np.ndarray

    def signed_distance(self, shape: Sequence[int], spacing_mm: np.ndarray) -> np.ndarray:
        """From each voxel to the surface along the ray from the centre, negative inside."""
        axes = zip(shape, spacing_mm, self.centre_mm, strict=True)
        x, y, z = ((np.arange(size) * step - centre).astype(np.float32) for size, step, centre in axes)
        z, x, y = np.ix_(z, x, y)  # Each slice is whole in memory, as in the networks' maps.
        radii = np.exp(_harmonics() @ self.coefficients).astype(np.float32)
        distance = np.sqrt(x**2 + y**2 + z**2) - radii.take(_direction(x, y, z))
        return distance.transpose(1, 2, 0)


@cache
def _harmonics() -> np.ndarray:
    """The real spherical harmonics, with a mean square of 1, at the centre of each cell of the table."""
    polar, azimuth = (
        (np.arange(_ROWS) + 0.5) * np.pi / _ROWS,
        (np.arange(_COLUMNS) + 0.5) * 2 * np.pi / _COLUMNS - np.pi,
    )
    along = special.sph_harm_y(_DEGREES, np.abs(_ORDERS), polar[:, None], 0).real
    around = np.where(_ORDERS < 0, np.sin(_ORDERS * azimuth[:, None]), np.cos(_ORDERS * azimuth[:, None]))
    return (along[:, None] * around * np.sqrt(4 * np.pi * np.where(_ORDERS, 2, 1))).reshape(-1, len(_DEGREES))


def _direction(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The table's cell for offsets from the centre."""
    row = np.minimum((np.arctan2(np.hypot(x, y), z) * (_ROWS / np.pi)).astype(np.int32), _ROWS - 1)
    return row * _COLUMNS + ((np.arctan2(y, x) + np.pi) * (_COLUMNS / 2 / np.pi)).astype(np.int32) % _COLUMNS


def _smooth_variances(size: float) -> np.ndarray:
    """Of any smooth shape, falling with the degree. The size and the centre are left nearly free."""
    return np.diag(np.where(_DEGREES < 2, 0.1, size / np.maximum(_DEGREES, 1) ** 2) ** 2)


def boundary_of(probability: np.ndarray, spacing_mm: np.ndarray) -> Boundary:
    """Crossings between neighbouring voxels. The edges of the volume give none: the gland may go on there."""
    inside, parts = probability > 0.5, []
    box = widened(bounding_box(inside), [1, 1, 1]) if inside.any() else (slice(0, 1),) * 3
    for axis, step in enumerate(np.eye(3, dtype=int)):
        before = np.argwhere(np.diff(inside[box], axis=axis)) + np.array([side.start for side in box])
        first, second = probability[tuple(before.T)].astype(float), probability[tuple((before + step).T)]
        points = (before + step * ((first - 0.5) / (first - second))[:, None]) * spacing_mm
        error, area = spacing_mm[axis] / np.sqrt(12), spacing_mm.prod() / spacing_mm[axis]
        parts.append((points, np.full(len(points), error), np.full(len(points), area)))
    points, error, area = map(np.concatenate, zip(*parts, strict=True))
    stride = max(1, -(-len(points) // _MOST_POINTS))
    return Boundary(points[::stride], error[::stride], area[::stride] * stride)


def fit_surface(model: GlandModel, boundary: Boundary, patch_mm2: float = 40, rounds: int = 4) -> Surface:
    """The most probable surface. Errors are alike within `patch_mm2`, and heavy-tailed, so strays lose their pull."""
    precision = np.linalg.inv(model.covariance)
    evidence = boundary.area_mm2 / patch_mm2 / boundary.error_mm**2
    belief = np.ones(len(evidence))
    centre = np.average(boundary.points_mm, axis=0, weights=boundary.area_mm2 / boundary.error_mm)
    for remaining in reversed(range(rounds)):
        offsets = boundary.points_mm - centre
        radii, basis = np.maximum(np.linalg.norm(offsets, axis=1), 1), _harmonics()[_direction(*offsets.T)]
        weighted = basis.T * (evidence * belief * radii**2)
        coefficients = np.linalg.solve(precision + weighted @ basis, precision @ model.mean + weighted @ np.log(radii))
        if remaining:
            belief = (
                1 + ((radii - np.exp(basis @ coefficients)) / np.minimum(2 * boundary.error_mm, _STRAY_MM)) ** 2
            ) ** -2
            # The first degree is a shift. Moving the centre by it keeps the surface star-shaped around the centre.
            centre = centre + np.sqrt(3) * np.exp(coefficients[0]) * coefficients[[3, 1, 2]] * [-1, 1, 1]
    return Surface(centre, coefficients)


def build_gland_model(boundaries: Sequence[Boundary]) -> GlandModel:
    """Learn the Gaussian from masks' boundaries. Sweeps that stop inside the gland serve too.

    The fewer they are, the more of any smooth shape is allowed. With none, that is all it knows.
    """
    model = GlandModel(np.eye(len(_DEGREES))[0] * np.log(20), _smooth_variances(0.3))
    boundaries = [boundary._replace(error_mm=np.hypot(boundary.error_mm, 1)) for boundary in boundaries]
    mirror = np.where((_ORDERS < 0) == (_ORDERS % 2 == 0), -1, 1)  # Left and right are alike.
    for _ in range(2 if boundaries else 0):
        shapes = np.array([fit_surface(model, boundary).coefficients for boundary in boundaries])
        shapes = np.concatenate([shapes, shapes * mirror])
        model = GlandModel(shapes.mean(axis=0), np.cov(shapes.T) + _smooth_variances(0.05 + 0.5 / len(shapes)))
    return model
