"""Which slices and cases need a second look, and why."""

from typing import NamedTuple

import numpy as np

from trusseg.transforms.base import AGREEMENT, Data

LOW_AGREEMENT = 0.9


class Review(NamedTuple):
    """Reasons in plain words: for the case, and for each slice from inferior to superior."""

    case: list[str]
    slices: list[list[str]]


def review(data: Data, areas_mm2: np.ndarray) -> Review:
    slices = [["The networks disagree."] if agreement < LOW_AGREEMENT else [] for agreement in data[AGREEMENT]]
    return Review([] if areas_mm2.any() else ["No gland was found."], slices)
