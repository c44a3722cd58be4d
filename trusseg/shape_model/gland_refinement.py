"""Whole-gland refinement: trusted slices and the shape prior carry the uncertain ones, and say where the gland ends.

The constants were chosen on patients that the networks had not seen, and on sweeps that run past the gland.
"""

import numpy as np
from scipy import ndimage

from trusseg.geometry.boxes import bounding_box, widened
from trusseg.geometry.logistic import to_logit, to_probability
from trusseg.geometry.overlap import dice, slice_areas
from trusseg.shape_model.gland_model import Boundary, GlandModel, boundary_of, fit_surface

# A boundary point's error: a floor, more as its slice's agreement falls, and more as its neighbourhood gets hazy.
_LEAST_ERROR_MM, _DISAGREEMENT_MM, _HAZE_MM = 0.5, 12, 2
_HAZE_WINDOW_MM, _HAZE_UNIT = 7, 0.25
_PATCH_MM2 = 80
_SURFACE_MM = 2  # This far from the surface counts as much as one unit of the networks' logit.
_MOST_LOGIT = 3  # The cap on the networks' say, so that far from the surface the surface decides.
_TOLERANCE_MM = 1.5  # A slice that strays further from the surface is not trusted, however well the members agree.
_CORE, _CORE_AGREEMENT = 0.4, 0.8  # The least share of the largest area, and agreement, of slices that show the length.
_FURTHEST_END = 1.25  # Over nine in ten ends of MRI glands lie within this, in `ellipsoid_positions`.
_LEAST_KEPT = 0.3  # Of a slice's area.
_LEAST_SUPPORT = 0.5  # A surface whose Dice with the prediction is lower is the prior's invention.


def ellipsoid_positions(areas: np.ndarray, agreement: np.ndarray) -> np.ndarray:
    """Where each slice lies along the gland, from -1 at the apex to 1 at the base, going by its large, sure slices.

    An ellipsoid's cross-section is a parabola in Z. Where the areas fit none, every slice gets 0.
    """
    z = np.arange(len(areas))
    core = (areas >= _CORE * areas.max()) & (agreement >= _CORE_AGREEMENT)
    if np.count_nonzero(core) < 4:
        return np.zeros(len(z))
    a, b, c = np.polyfit(z[core], areas[core], 2, w=(areas * agreement**4)[core] / areas.max() + 1e-6)
    return (2 * a * z + b) / -np.sqrt(b**2 - 4 * a * c) if a < 0 < b**2 - 4 * a * c else np.zeros(len(z))


def _run_on(areas: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The slices past an end of the gland, if the networks draw on for longer there than glands go."""
    return np.logical_or(*((side > 1) & areas[side > _FURTHEST_END].any() for side in (positions, -positions)))


def _with_errors(
    boundary: Boundary, box: tuple[slice, ...], uncertainty: np.ndarray, agreement: np.ndarray, spacing_mm: np.ndarray
) -> Boundary:
    """Add to each point's error what the networks' doubt around it implies. `box` is the gland's."""
    at = (boundary.points_mm / spacing_mm).T
    window = round(_HAZE_WINDOW_MM / spacing_mm[0])
    around_gland = widened(box, [window, window, 1])
    smoothed = ndimage.uniform_filter(uncertainty[around_gland], window, axes=(0, 1))
    haze = ndimage.map_coordinates(smoothed, at - [[side.start] for side in around_gland], order=0, mode="nearest")
    disagreement = np.interp(at[2], np.arange(len(agreement)), 1 - agreement)
    error_mm = _LEAST_ERROR_MM + _DISAGREEMENT_MM * disagreement + _HAZE_MM * (haze / _HAZE_UNIT) ** 3
    return boundary._replace(error_mm=np.hypot(boundary.error_mm, error_mm))


def refine_gland(
    probability: np.ndarray,
    uncertainty: np.ndarray,
    agreement: np.ndarray,
    *,
    gate: float,
    spacing_mm: np.ndarray,
    model: GlandModel,
    has_ends: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Refine an (X, Y, Z) map that holds one gland, given Q of eq. 8. Returns the map, and which slices changed.

    Unless the map `has_ends` already, slices on which the networks draw on past the gland are cleared.
    """
    inside = probability > 0.5
    areas = slice_areas(inside)
    positions = np.zeros(len(areas)) if has_ends else ellipsoid_positions(areas, agreement)
    run_on, gaps = _run_on(areas, positions), ndimage.binary_fill_holes(areas > 0) & (areas == 0)
    agreement = np.where(run_on | gaps, 0, agreement)  # Agreeing on these is no comfort.
    first, last = np.flatnonzero(~run_on)[[0, -1]]
    boundary = boundary_of(probability[..., first : last + 1], spacing_mm)
    boundary.points_mm[:, 2] += first * spacing_mm[2]
    unchanged = probability, np.zeros(len(agreement), bool)
    if not len(boundary.points_mm):
        return unchanged
    boundary = _with_errors(boundary, bounding_box(inside), uncertainty, agreement, spacing_mm)
    surface = fit_surface(model, boundary, _PATCH_MM2)
    distance = surface.signed_distance(probability.shape, spacing_mm)
    if dice(distance < 0, inside) < _LEAST_SUPPORT:
        return unchanged
    strays = np.where(inside, distance, -distance).max(axis=(0, 1)) > _TOLERANCE_MM
    changed = strays | ((agreement < gate) & ((areas > 0) | (distance.min(axis=(0, 1)) < _TOLERANCE_MM)))
    evidence = to_logit(probability[..., changed], _MOST_LOGIT) * agreement[changed].astype(np.float32) ** 2
    refined = probability.copy(order="K")
    refined[..., changed] = to_probability(evidence - distance[..., changed] / _SURFACE_MM)
    # Only a run-on is the surface's to remove: its own ends are extrapolated, and often short.
    erased = ~run_on & (slice_areas(refined > 0.5) < _LEAST_KEPT * areas)
    refined[..., erased], changed[erased] = probability[..., erased], False
    too_far = run_on & (np.abs(positions) > _FURTHEST_END)
    refined[..., too_far] = 0
    return refined, np.where(too_far, areas > 0, changed)
