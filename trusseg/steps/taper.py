"""Making an (X, Y, Z) probability map fill the range between the gland's ends, and taper towards them."""

import numpy as np
from scipy import ndimage

from trusseg.geometry.boxes import bounding_box, widened
from trusseg.geometry.logistic import to_logit, to_probability
from trusseg.geometry.overlap import slice_areas
from trusseg.shape_model.spreading import signed_distance
from trusseg.steps.ends import Ends, area_profile

_LOGIT_MM = 2.0  # A move of the outline by this much weighs as one unit of the networks' logit.
_MOST_LOGIT = 4
_FAINTEST = 0.02  # If the networks see less than this everywhere, there is no gland to fill the range with.
_LEAST_PIXELS = 30
_SLACK = 0.03  # An area this close to the profile is left alone.


def _resized(probability: np.ndarray, guide: np.ndarray, pixels: int, spacing_mm: np.ndarray) -> np.ndarray:
    """The (X, Y) map of the `pixels` that the networks favour most and that lie deepest within the `guide` mask."""
    box = widened(bounding_box(guide), [round(np.sqrt(pixels) / 2) + 3] * 2)
    scores = to_logit(probability[box], _MOST_LOGIT)
    scores = ndimage.gaussian_filter(scores, 1.5) - signed_distance(guide[box], spacing_mm) / _LOGIT_MM
    level = np.quantile(scores, max(1 - pixels / scores.size, 0))
    resized = np.zeros_like(probability)
    resized[box] = to_probability(2 * (scores - level))
    return resized


def fit_to_ends(probability: np.ndarray, ends: Ends, spacing_mm: np.ndarray, *, taper: bool = True) -> np.ndarray:
    """Clear the slices past the ends, and give each of the others an outline.

    With `taper`, an outline that is larger or smaller than nine in ten glands have at its place is brought to that
    size. The work goes from the widest slice outwards, so that an empty slice can take after its neighbour.
    """
    z_mm = np.arange(probability.shape[2]) * spacing_mm[2]
    within = ends.holds(z_mm)
    fitted = probability * within
    if fitted.max() < _FAINTEST:
        return fitted
    small, usual, large = area_profile(ends.positions(z_mm))
    inside = fitted > min(0.5, fitted.max() / 2)
    areas = slice_areas(inside)
    widest = int(np.argmax(areas * usual))
    largest = max(areas[widest], np.quantile((areas / usual)[within & (usual > 0.75 * usual[within].max())], 0.5))
    least, most = (small * largest, large * largest) if taper else (0 * small, np.inf * large)
    least = np.maximum(least, _LEAST_PIXELS)
    for z in sorted(np.flatnonzero(within), key=lambda z: abs(z - widest)):
        area = np.count_nonzero(fitted[..., z] > 0.5)
        wanted = np.clip(area, least[z], max(most[z], least[z])) if area or taper else small[z] * largest
        if abs(wanted - area) > _SLACK * wanted:
            inner = inside[..., z - np.sign(z - widest)]
            guide = inside[..., z] if area > wanted else inner | inside[..., z]
            if guide.any():
                fitted[..., z] = _resized(fitted[..., z], guide, max(round(wanted), _LEAST_PIXELS), spacing_mm)
                inside[..., z] = fitted[..., z] > 0.5
    return fitted
