"""Whole-gland refinement: trusted slices and the shape prior carry the uncertain ones, and say where the gland ends."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from trusseg.metrics import dice
from trusseg.shape_model.gland_model import GlandModel, boundary_of, fit_surface

_LEAST_SUPPORT = 0.5  # A surface that overlaps the prediction less is the prior's invention.


class Settings(NamedTuple):
    """Chosen on patients that the networks had not seen, and on sweeps that run past the gland.

    Attributes:
        least_error_mm: of a boundary point on a slice where the members agree fully.
        disagreement_mm: the further error where their agreement is 0.
        patch_mm2: the area over which errors are alike.
        surface_mm: the distance from the surface that counts as much as one unit of the networks' logit.
        most_logit: the networks' say is capped at this, so that far from the surface the surface decides.
        least_overlap: a slice whose Dice with the surface is lower is not trusted, however well the members agree.
    """

    least_error_mm: float = 1.0
    disagreement_mm: float = 20.0
    patch_mm2: float = 100.0
    surface_mm: float = 0.5
    most_logit: float = 3.0
    least_overlap: float = 0.85


DEFAULTS = Settings()


def refine_gland(
    probability: np.ndarray,
    agreement: np.ndarray,
    gate: float,
    spacing_mm: np.ndarray,
    model: GlandModel,
    settings: Settings = DEFAULTS,
) -> tuple[np.ndarray, np.ndarray]:
    """Refine an (X, Y, Z) map that holds one gland. Returns the map, and for each Z whether it was changed."""
    boundary = boundary_of(probability, spacing_mm)
    unchanged = probability, np.zeros(len(agreement), bool)
    if not len(boundary.points_mm):
        return unchanged
    doubt = np.interp(boundary.points_mm[:, 2] / spacing_mm[2], np.arange(len(agreement)), 1 - agreement)
    error_mm = np.hypot(boundary.error_mm, settings.least_error_mm + settings.disagreement_mm * doubt)
    surface = fit_surface(model, boundary._replace(error_mm=error_mm), settings.patch_mm2)
    distance = surface.signed_distance(probability.shape, spacing_mm)
    if dice(distance < 0, probability > 0.5) < _LEAST_SUPPORT:
        return unchanged
    overlap = dice(distance < 0, probability > 0.5, axis=(0, 1))
    changed = (agreement < gate) | (overlap < settings.least_overlap)
    evidence = logit(probability[..., changed]).clip(-settings.most_logit, settings.most_logit)
    refined = probability.copy()
    refined[..., changed] = expit(evidence - distance[..., changed] / settings.surface_mm)
    return refined, changed
