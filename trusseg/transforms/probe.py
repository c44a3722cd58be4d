"""Which side of the picture the probe is on. Many files have no orientation, or a wrong one."""

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

from trusseg.transforms.base import TURNED, Data, VolumeTransform, array_of

_MOST_SLICES = 24
_CLEARLY_IN_FRONT = -0.015  # Closer to 0, the header is believed.


def probe_side(slices: np.ndarray) -> float:
    """From -1 to 1 for normalised (X, Y, Z) slices: positive if the probe is towards high Y.

    Echoes are drawn out across the beam, into arcs around the probe. On the left and on the right of the picture
    these arcs tilt in opposite ways, and flipping the picture swaps the two. The score is that tilt, averaged.
    """
    slices = slices[..., :: -(-slices.shape[2] // _MOST_SLICES)]
    mean = slices.mean(axis=2)
    if not mean.any():
        return 0.0
    along_x, along_y = (ndimage.gaussian_filter(slices, 0.6, order=order, axes=(0, 1)) for order in ((1, 0), (0, 1)))
    energy = along_x**2 + along_y**2
    off_the_edges = ndimage.minimum_filter(mean, 5) > 0.35 * ndimage.maximum_filter(mean, 5)  # These run along beams.
    side = np.clip((np.arange(len(mean)) - ndimage.center_of_mass(mean)[0]) / 20, -1, 1)[:, None] * off_the_edges
    tilt, weight = ((values / (energy + 1e-3)).sum(axis=2) for values in (-2 * along_x * along_y, energy))
    return float((tilt * side).sum() / max((weight * np.abs(side)).sum(), 1e-6))


class TurnProbeBackd(VolumeTransform):
    """Flips a volume whose probe lies where the header says anterior. The affine follows, so the way back undoes it."""

    def apply(self, volume: MetaTensor, data: Data) -> MetaTensor:
        data[TURNED] = probe_side(array_of(volume)[0]) < _CLEARLY_IN_FRONT
        if not data[TURNED]:
            return volume
        flip = np.diag([1.0, -1, 1, 1])
        flip[1, 3] = volume.shape[2] - 1
        return MetaTensor(volume.as_tensor().flip(2), affine=volume.affine @ torch.from_numpy(flip))
