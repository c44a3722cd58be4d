"""To the working grid and back, in the axial plane only: slices are never interpolated.

Volumes are (X, Y, Z), and affines go from voxel indices to RAS millimetres. The two grids of any function here share
their slices, and differ within a slice by scale, shift and flips.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy.sparse import csr_array

from trusseg.geometry.boxes import bounding_box
from trusseg.geometry.image import Image

_CHUNK_PIXELS = 2**18  # As floats, these fit the CPU's cache.


def square_pixel_grid(size: Sequence[int], affine: np.ndarray, pixel_mm: float) -> tuple[np.ndarray, list[int]]:
    """The affine and the (X, Y) size of the grid with square pixels that covers a grid of `size`, about its centre.

    >>> square_pixel_grid((100, 40), np.diag([0.2, 0.4, 5, 1]), 0.8)[1]
    [25, 20]
    """
    steps = np.round(pixel_mm / voxel_sizes(affine)[:2], 5)  # Headers hold float32.
    old_size = np.array(size)
    new_size = np.maximum(np.round(old_size / steps), 1).astype(int)
    new_to_old = np.diag([*steps, 1, 1])
    new_to_old[:2, 3] = (old_size - 1 - steps * (new_size - 1)) / 2
    return affine @ new_to_old, new_size.tolist()


def _positions(affine: np.ndarray, new_affine: np.ndarray, size: Sequence[int]) -> list[tuple[np.ndarray, float]]:
    """For X and for Y: where the new pixels lie, and how far apart, both in old pixels."""
    new_to_old = np.linalg.inv(affine) @ new_affine
    steps, starts = np.diag(new_to_old), new_to_old[:, 3]
    return [(starts[axis] + steps[axis] * np.arange(size[axis]), abs(steps[axis])) for axis in (0, 1)]


def _is_inside(positions: np.ndarray, old_size: int) -> np.ndarray:
    return np.abs(positions - (old_size - 1) / 2) <= old_size / 2 + 1e-6


def _tent_weights(positions: np.ndarray, step: float, old_size: int) -> csr_array:
    """The (new, old) matrix that samples at `positions`; zero where they are outside the old grid.

    The tent is as wide as the coarser of the two pixels: linear interpolation upwards, a low-pass filter downwards.
    """
    distances = np.abs(positions[:, None] - np.arange(old_size))
    weights = np.clip(1 - distances / max(step, 1), 0, None)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
    return csr_array(weights * _is_inside(positions, old_size)[:, None], dtype=np.float32)


def _along(weights: csr_array, values: np.ndarray, axis: int) -> np.ndarray:
    """Resample one axis of `values` with (new, old) `weights`, as float32."""
    rows = np.ascontiguousarray(values.swapaxes(0, axis), np.float32)
    resampled = weights @ rows.reshape(len(rows), -1)
    return resampled.reshape(-1, *rows.shape[1:]).swapaxes(0, axis)


def _resampled_chunks(
    voxels: np.ndarray, affine: np.ndarray, new_affine: np.ndarray, size: Sequence[int]
) -> Iterator[tuple[slice, np.ndarray]]:
    """A few slices at a time, as (slices, Y, X), so that no fine grid is ever held whole as floats."""
    in_x, in_y = _positions(affine, new_affine, size)
    along_x, along_y = _tent_weights(*in_x, voxels.shape[0]), _tent_weights(*in_y, voxels.shape[1])
    slices = voxels.T
    count = max(1, _CHUNK_PIXELS // max(slices[0].size, size[0] * size[1]))
    for first in range(0, len(slices), count):
        chunk = slice(first, first + count)
        if size[1] < voxels.shape[1]:  # Y goes on the finer grid, where its rows are whole in memory.
            yield chunk, _along(along_x, _along(along_y, slices[chunk], 1), 2)
        else:
            yield chunk, _along(along_y, _along(along_x, slices[chunk], 2), 1)


def resample_in_plane(
    voxels: np.ndarray, affine: np.ndarray, new_affine: np.ndarray, size: Sequence[int]
) -> np.ndarray:
    """Interpolate to a grid of `size` (X, Y), with anti-aliasing, as float32. A mask gives the share that it covers."""
    resampled = np.empty((*size, voxels.shape[2]), np.float32, order="F")
    for chunk, values in _resampled_chunks(voxels, affine, new_affine, size):
        resampled[..., chunk] = values.T
    return resampled


def nearest_in_plane(voxels: np.ndarray, affine: np.ndarray, new_affine: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Take the nearest voxel for each of a grid of `size` (X, Y), so that a label keeps its values and its type."""
    for axis, (positions, _) in enumerate(_positions(affine, new_affine, size)):
        outside = ~_is_inside(positions, voxels.shape[axis])
        voxels = voxels.take(np.floor(positions + 0.5 + 1e-6).astype(int), axis, mode="clip")
        np.moveaxis(voxels, axis, 0)[outside] = 0
    return voxels


def to_working_grid(axial: np.ndarray, scan: Image, affine: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """`resample_in_plane` for an array on a scan's grid, with axes (left, posterior, superior)."""
    return resample_in_plane(axial, scan.axial_affine, affine, size)


def _box_over_half(soft: np.ndarray, affine: np.ndarray, scan: Image) -> tuple[np.ndarray, np.ndarray]:
    """The first and the past-last (X, Y) of the scan's axial grid between which a map can come out over 0.5."""
    footprint = soft.max(axis=2) > 0.5
    x, y = bounding_box(footprint) if footprint.any() else (slice(0, 1), slice(0, 1))
    to_scan = np.linalg.inv(scan.axial_affine) @ affine
    corners = apply_affine(to_scan, [[x.start - 1, y.start - 1, 0], [x.stop, y.stop, 0]])[:, :2]
    size = np.array(scan.axial(scan.voxels).shape[:2])
    first = (corners.min(axis=0) - 1).astype(int).clip(0, size - 1)
    stop = (corners.max(axis=0) + 2).astype(int).clip(first + 1, size)
    return first, stop


def to_input_grid(soft: np.ndarray, affine: np.ndarray, scan: Image, *, threshold: bool) -> np.ndarray:
    """A working-grid map on the scan's own grid and axis order: as float32, or thresholded at 0.5 as uint8."""
    restored = np.zeros(scan.voxels.shape, np.uint8 if threshold else np.float32, order="F")
    axial = scan.axial(restored)
    first, stop = _box_over_half(soft, affine, scan) if threshold else (np.zeros(2, int), np.array(axial.shape[:2]))
    box_affine = scan.axial_affine @ from_matvec(np.eye(3), [*first, 0])
    for chunk, values in _resampled_chunks(soft, affine, box_affine, (stop - first).tolist()):
        part = values > 0.5 if threshold else values.clip(0, 1)
        axial[first[0] : stop[0], first[1] : stop[1], chunk] = part.T
    return scan.within_region(restored)
