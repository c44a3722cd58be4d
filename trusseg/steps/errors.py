"""How far each slice's outline is likely to be off: the mean distance to the true one, in millimetres.

It is a weighted sum of signs of trouble. `benchmarks/flags.py` fits the weights on patients that the networks had not
seen, and training scales them to each new model's own errors. Volumes are (X, Y, Z).
"""

import numpy as np
from scipy import ndimage
from scipy.special import ndtr

from trusseg.geometry.overlap import slice_areas
from trusseg.steps.ends import Ends
from trusseg.steps.fusion import kohavi_wolpert

WEIGHTS = {
    "constant": 0.41,
    "blur": 0.03,
    "blur nearby": 0.55,
    "departure": 0.24,
    "smallness": 1.2,
    "taper": 0.1,
    "doubt of the ends": 1.0,  # Not fitted: a slice on the wrong side of an end has no distance to fit.
}
_NEARBY_MM = 6
_MOST_MM = 8  # The cap on signs that are a length.
_END_RADIUS_MM = 8  # Of a gland's last slice, which is about how far off an empty slice is if it should have one.


def _radii_mm(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Of the circles that are as large as each slice."""
    return np.sqrt(slice_areas(mask) * spacing_mm[:2].prod() / np.pi)


def _doubt_of_ends(ends: Ends | None, z_mm: np.ndarray) -> np.ndarray:
    """The chance that each slice is on the wrong side of an end."""
    if ends is None:
        return np.zeros(len(z_mm))
    distances_mm = np.abs(z_mm[:, None] - [ends.inferior_mm, ends.superior_mm])
    return ndtr(-distances_mm / np.maximum(ends.spread_mm, 1e-3)).max(axis=1)


def signs_of_error(
    mask: np.ndarray, mean: np.ndarray, spacing_mm: np.ndarray, is_volume: bool, ends: Ends | None
) -> dict[str, np.ndarray]:
    """Each of `WEIGHTS`' signs for each Z, given the final `mask` and the networks' `mean` probability."""
    radii_mm = _radii_mm(mask, spacing_mm)
    per_outline = spacing_mm[:2].prod() / (2 * np.pi * np.maximum(radii_mm, _END_RADIUS_MM))
    blur_mm = np.minimum(kohavi_wolpert(mean).sum(axis=(0, 1)) * per_outline, _MOST_MM)
    departure_mm = np.minimum(slice_areas(mask != (mean > 0.5)) * per_outline, _MOST_MM)
    nearby_mm, taper = blur_mm, np.zeros(len(radii_mm))
    if is_volume:
        sigma = min(_NEARBY_MM / spacing_mm[2], len(radii_mm))
        total, weight = ndimage.gaussian_filter1d([blur_mm * radii_mm, radii_mm], sigma, mode="nearest")
        nearby_mm = total / np.maximum(weight, 1e-9)
        taper = np.minimum(np.abs(np.gradient(radii_mm, spacing_mm[2])), 2)
    smallness = 1 - (radii_mm / max(radii_mm.max(), 1e-9)) ** 2
    doubt = _doubt_of_ends(ends, np.arange(len(radii_mm)) * spacing_mm[2])
    signs = np.ones(len(radii_mm)), blur_mm, nearby_mm, departure_mm, smallness, taper, doubt
    return dict(zip(WEIGHTS, signs, strict=True))


def expected_errors_mm(signs: dict[str, np.ndarray], found: np.ndarray) -> np.ndarray:
    """For each Z. A slice on which nothing was `found` errs only if the gland reaches it."""
    outlined = sum(weight * signs[name] for name, weight in WEIGHTS.items())
    return np.where(found, outlined, signs["doubt of the ends"] * _END_RADIUS_MM)


def expected_dice(errors_mm: np.ndarray, mask: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, float]:
    """What those errors cost each slice and the whole, if outlines were circles.

    A band of width e around a circle of radius r takes about e / r from its Dice.
    """
    radii_mm = _radii_mm(mask, spacing_mm)
    by_slice = 1 - errors_mm / np.where(radii_mm > 0, radii_mm, _END_RADIUS_MM)
    return by_slice, float(1 - (errors_mm * radii_mm).sum() / max((radii_mm**2).sum(), 1e-9))
