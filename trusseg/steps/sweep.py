"""A preprocessed scan, as the steps after the network see it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trusseg.steps.fan import imaged_range

STEPS_KNOWN = "steps_known"  # In a volume's metadata: whether the distance between slices is known. True if absent.


@dataclass(frozen=True, eq=False)
class Sweep:
    """Axial slices on the working grid.

    Attributes:
        voxels: (X, Y, Z), towards the left, posterior and superior; 0 outside the fan.
        spacing_mm: the steps along X, Y and Z. The last means nothing unless `is_volume`.
        is_volume: False for a single slice, and for frames with no known distance.
        probe_turned: whether Y was flipped, because the probe was where the header says anterior.
    """

    voxels: np.ndarray
    spacing_mm: np.ndarray
    is_volume: bool
    probe_turned: bool = False

    @property
    def slice_distance_mm(self) -> float | None:
        """The step along Z; None unless the slices make a volume."""
        return float(self.spacing_mm[2]) if self.is_volume else None

    @cached_property
    def imaged(self) -> slice:
        """The range of Z from the first slice with any echo to the last."""
        return imaged_range(self.voxels)

    @property
    def has_surface(self) -> bool:
        """Whether there are at least two imaged slices a known distance apart, as a surface through them needs."""
        return self.is_volume and self.imaged.stop - self.imaged.start > 1
