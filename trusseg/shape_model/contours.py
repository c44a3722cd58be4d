"""Closed outlines as complex points x + iy, counter-clockwise in those axes, the first not repeated."""

from collections.abc import Sequence
from typing import Any

import contourpy
import numpy as np
from scipy.spatial import KDTree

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


def isolines(values: np.ndarray) -> list[np.ndarray]:
    """The closed 0.5 isolines of an (X, Y) map that is 0 beyond its edges, in pixel indices and in either direction."""
    lines: Any = contourpy.contour_generator(z=np.pad(values.T.astype(float), 1)).lines(0.5)
    return [(line[:-1] - 1) @ [1, 1j] for line in lines]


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


def signed_distance(outline: np.ndarray, shape: Sequence[int], reach: float) -> np.ndarray:
    """From each pixel of an (X, Y) grid to an outline in pixel indices: negative inside, and at most `reach`."""
    dense = by_arc_length(outline, 4 * POINTS)
    x, y = np.ogrid[: shape[0], : shape[1]]
    pixels = x + 1j * y
    close = np.abs(pixels - dense.mean()) < np.abs(dense - dense.mean()).max() + reach
    index = nearest(pixels[close], dense)
    offset = pixels[close] - dense[index]
    distance = np.full(pixels.shape, reach, float)
    distance[close] = np.copysign(np.abs(offset), (offset * normals(dense)[index].conj()).real)
    return np.minimum(distance, reach)
