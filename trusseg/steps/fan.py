"""Finding the ultrasound fan among burnt-in text and rulers, and scaling intensities inside it."""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

_THINNEST_MM = 4  # Text, rulers and grey bars are thinner than this.
_ECHO_LEVEL = 0.05  # Of the brightest tissue; anything darker is background.
_SMALLEST_PIECE = 0.25  # Of the largest; shadows can cut a fan in pieces.


def _percentile(ordered: np.ndarray, percent: float) -> np.float32:
    """What `np.percentile` gives for sorted values. NumPy sorts a volume in less time than it takes a percentile."""
    rank, share = divmod(percent / 100 * (len(ordered) - 1), 1)
    return np.float32(np.interp(share, [0, 1], ordered.take([int(rank), int(rank) + 1], mode="clip")))


def subtract_black(voxels: np.ndarray) -> np.ndarray:
    """A float32 copy of an image of any shape, in which black, its first percentile, is exactly 0."""
    voxels = voxels.astype(np.float32, copy=False)
    ordered = np.sort(voxels.ravel("K"))
    rounding = 1e-5 * np.abs(ordered[[0, -1]]).max()  # What resampling leaves of a constant image.
    voxels = voxels - _percentile(ordered, 1)
    return np.where(voxels > rounding, voxels, 0)


def _convex_hull(mask: np.ndarray, margin: float) -> np.ndarray:
    """The pixels within `margin` of every edge of the mask's convex hull."""
    edge = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    corners = np.concatenate([edge + corner for corner in np.ndindex(2, 2)]) - 0.5
    x, y = np.ogrid[: mask.shape[0], : mask.shape[1]]
    return np.logical_and.reduce([a * x + b * y + c <= margin for a, b, c in ConvexHull(corners).equations])


def find_fan(slices: np.ndarray, pixel_mm: float) -> np.ndarray:
    """The (X, Y) region that holds echoes in an (X, Y, Z) stack whose black is 0. Empty if there is none."""
    width = 2 * round(_THINNEST_MM / pixel_mm / 2 - 0.25) + 1
    tissue = ndimage.grey_opening(slices.mean(axis=2), size=width, mode="constant")
    pieces, count = ndimage.label(tissue > _ECHO_LEVEL * tissue.max())
    if not count:
        return pieces > 0
    areas = np.bincount(pieces.ravel())
    areas[0] = 0
    is_large = areas >= _SMALLEST_PIECE * areas.max()
    return _convex_hull(is_large[pieces], margin=1)


def normalize_echoes(voxels: np.ndarray, percentile: float, ceiling: float) -> np.ndarray:
    """Scale an image whose black is 0, so that the `percentile` of its echoes becomes 1, and clip it at `ceiling`."""
    values = voxels.ravel("K")
    echoes = np.sort(values[values > 0])
    if not echoes.size:
        return voxels
    # Near-black counts as background, whether the file holds exact zeros there or compression noise.
    echoes = echoes[echoes > _ECHO_LEVEL * _percentile(echoes, percentile)]
    return np.minimum(voxels / _percentile(echoes, percentile), ceiling)


def has_echoes(slices: np.ndarray) -> np.ndarray:
    """For each Z of an (X, Y, Z) stack whose black is 0, whether anything on it is not black."""
    return slices.max(axis=0).max(axis=0) > 0  # Quicker than both axes at once.


def imaged_range(slices: np.ndarray) -> slice:
    """The slices from the first with any echo to the last. Beyond them is padding, not the end of the gland."""
    imaged = np.flatnonzero(has_echoes(slices))
    return slice(imaged[0], imaged[-1] + 1) if imaged.size else slice(0, 0)
