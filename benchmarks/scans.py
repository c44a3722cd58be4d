"""The simulated scans that are timed."""

import numpy as np

from trusseg.io import Image, image_from_array
from trusseg.phantom import make_phantom

_SEED = 23
# By the size in voxels, the spacing in millimetres.
SPACINGS_MM = {
    (667, 533, 1): (0.15, 0.15, 5),
    (125, 100, 64): (0.8, 0.8, 0.8),
    (608, 564, 18): (0.15, 0.15, 4.45),
    (667, 533, 160): (0.15, 0.15, 0.5),
}


def _fitted(voxels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Cut or padded with black to this shape, about the middle."""
    missing = np.maximum(np.subtract(shape, voxels.shape), 0)
    padded = np.pad(voxels, [(count // 2, count - count // 2) for count in missing])
    starts = np.subtract(padded.shape, shape) // 2
    return padded[tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]


def timed_scan(shape: tuple[int, int, int]) -> tuple[Image, np.ndarray]:
    """The scan of one of the sizes of `SPACINGS_MM`, and its gland."""
    image, mask = make_phantom(_SEED, spacing_mm=SPACINGS_MM[shape], needles=12)
    return image_from_array(_fitted(image.voxels, shape), SPACINGS_MM[shape]), _fitted(mask, shape)


def size_of(image: Image) -> str:
    return " x ".join(map(str, image.voxels.shape))
