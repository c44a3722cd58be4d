"""How well the members of an ensemble agree (Karimi et al. 2019)."""

from itertools import combinations

import numpy as np

from trusseg.geometry.overlap import slice_dice


def pairwise_agreement(masks: np.ndarray) -> np.ndarray:
    """Mean pairwise Dice of (members, X, Y, Z) masks for each Z (section 2.2.4). Two empty masks agree fully."""
    pairs = [slice_dice(first, second) for first, second in combinations(masks, 2)]
    return np.mean(pairs, axis=0) if pairs else np.ones(masks.shape[-1])


def kohavi_wolpert(mean_probability: np.ndarray) -> np.ndarray:
    """Eq. 8: 0 where the members are sure and agree, and 0.5 where their mean is 0.5."""
    return 1 - mean_probability**2 - (1 - mean_probability) ** 2


def contour_uncertainty(mean_probability: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Eq. 8 or, where the `final` soft map overrules the networks, the same for the two as voters. From 0 to 0.5."""
    overruled = (final > 0.5) != (mean_probability > 0.5)
    return kohavi_wolpert(np.where(overruled, (mean_probability + final) / 2, mean_probability))
