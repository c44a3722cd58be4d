"""What the dictionary transforms share.

Volumes are `MetaTensor`s of shape (channels, X, Y, Z), with X towards the patient's left, Y posterior and Z superior,
and an affine to RAS millimetres. The dictionary also carries the entries named here.
"""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform
from nibabel.affines import voxel_sizes

SOURCE = "source"  # The `trusseg.io.Image` that was read.
TURNED = "turned"  # Whether the working grid is flipped in Y, because the probe was in front.
MEAN = "mean"  # The members' mean probability on the working grid.
SOFT = "soft"  # The final soft map on the working grid.
REFINED = "refined"  # For each Z, whether a shape model changed it.
REVIEW = "review"  # The reasons for a second look.
AGREEMENT = "agreement"  # The members' mean pairwise Dice for each Z.
DRAWN = "drawn"  # If there are corrections: the user's boolean mask on the input's grid, in axial order.
CORRECTED = "corrected"  # For each Z, whether it is to be taken from `DRAWN`.

Data = dict[Hashable, Any]


class VolumeTransform(MapTransform):
    """Replaces each of `keys` with `apply`'s result."""

    @abstractmethod
    def apply(self, volume: Any, data: Data) -> MetaTensor:
        """Transform one volume. It may read and add the entries of `data`."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = self.apply(result[key], result)
        return result


def array_of(volume: MetaTensor) -> np.ndarray:
    return volume.as_tensor().cpu().numpy()


def corrected_slices(data: Data) -> np.ndarray:
    return data.get(CORRECTED, np.zeros(data["image"].shape[-1], bool))


def spacing_of(volume: MetaTensor) -> np.ndarray:
    return voxel_sizes(volume.affine.numpy())
