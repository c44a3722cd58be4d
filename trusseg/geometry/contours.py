"""Tracing masks into contours, and measuring them.

An outline is an array of complex points x + iy, counter-clockwise in those axes, the first not repeated.
"""

from collections.abc import Sequence
from typing import Any

import contourpy
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from trusseg.geometry.boxes import bounding_box
from trusseg.geometry.polygons import fill_polygons

POINTS = 100


def signed_area(outline: np.ndarray) -> float:
    """Positive for a counter-clockwise outline.

    >>> signed_area(np.array([0, 2, 2 + 3j, 3j]))
    6.0
    """
    return float((outline.conj() * np.roll(outline, -1)).imag.sum() / 2)


def normals(outline: np.ndarray) -> np.ndarray:
    """Outward normals, each as long as its point's share of the outline."""
    return -0.5j * (np.roll(outline, -1) - np.roll(outline, 1))


def _tracer(values: np.ndarray) -> Any:
    """contourpy's generator for an (X, Y) map with a border of 0, so that its points are 1 too high."""
    return contourpy.contour_generator(z=np.pad(values.T.astype(float), 1), fill_type="OuterOffset")


def isolines(values: np.ndarray) -> list[np.ndarray]:
    """The closed 0.5 isolines of an (X, Y) map that is 0 beyond its edges, in pixel indices and in either direction."""
    lines = _tracer(values).lines(0.5)
    return [(line[:-1] - 1) @ [1, 1j] for line in lines]


def _with_midpoints(ring: np.ndarray) -> np.ndarray:
    """From a ring that repeats its first point to one that does not, with a point added on each edge."""
    return np.stack([ring[:-1], (ring[:-1] + ring[1:]) / 2], axis=1).reshape(-1, 2)


def _join_hole(outer: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Cut a channel of no width from the hole's top to the left. It runs between two rows, so it touches no pixel."""
    hole = np.roll(hole, -np.lexsort(hole.T)[0], axis=0)
    on_the_left = np.flatnonzero((outer[:, 1] == hole[0, 1]) & (outer[:, 0] < hole[0, 0]))
    gate = on_the_left[np.argmax(outer[on_the_left, 0])]
    return np.concatenate([outer[: gate + 1], hole, hole[:1], outer[gate:]])


def _corners(polygon: np.ndarray) -> np.ndarray:
    """Without the points that lie along a straight edge."""
    before, after = polygon - np.roll(polygon, 1, axis=0), np.roll(polygon, -1, axis=0) - polygon
    return polygon[(np.sign(before) != np.sign(after)).any(axis=1)]


def polygons_of(mask: np.ndarray) -> list[np.ndarray]:
    """A polygon of (column, row) points for each piece of a (column, row) mask, holding exactly its pixel centres.

    Holes are joined to their piece's outline, because readers disagree on what a polygon inside another means.
    """
    if not mask.any():
        return []
    polygons, box = [], bounding_box(mask > 0)
    origin = [side.start - 1 for side in box]
    for points, offsets in zip(*_tracer(mask[box] > 0).filled(0.5, 2), strict=True):
        outer, *holes = map(_with_midpoints, np.split(points + origin, offsets[1:-1]))
        for hole in sorted(holes, key=lambda ring: tuple(ring[np.lexsort(ring.T)[0], ::-1])):
            outer = _join_hole(outer, hole)
        polygons.append(_corners(outer))
    return polygons


def by_arc_length(outline: np.ndarray, count: int = POINTS) -> np.ndarray:
    """`count` points equally far apart along the outline, from its first point."""
    closed = np.append(outline, outline[0])
    travelled = np.append(0, np.abs(np.diff(closed)).cumsum())
    return np.interp(np.arange(count) * travelled[-1] / count, travelled, closed)


def outline_of(mask: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """100 points around the largest piece of an (X, Y) mask, starting straight in front of its centre (low Y)."""
    line = max(isolines(mask), key=lambda line: abs(signed_area(line)))
    line = (line.real * spacing_mm[0] + 1j * line.imag * spacing_mm[1])[:: 1 if signed_area(line) > 0 else -1]
    dense = by_arc_length(line, 10 * POINTS)
    return by_arc_length(np.roll(dense, -np.argmin(np.abs(np.angle(1j * (dense - dense.mean()))))))


def nearest(points: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """For each point, the index of the outline's nearest point."""
    return KDTree(np.column_stack([outline.real, outline.imag])).query(np.column_stack([points.real, points.imag]))[1]


def soft_fill(outline: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An outline in pixel indices as an (X, Y) map that is 0.5 on it, and 1 and 0 from two pixels in and out."""
    values = fill_polygons([np.column_stack([outline.real, outline.imag])], shape).astype(np.float32)
    x, y = np.nonzero(ndimage.maximum_filter(values, 5) != ndimage.minimum_filter(values, 5))
    dense = by_arc_length(outline, 4 * POINTS)
    distance = np.abs(x + 1j * y - dense[nearest(x + 1j * y, dense)])
    values[x, y] = 0.5 + (values[x, y] - 0.5) * np.minimum(distance / 2, 1)
    return values
