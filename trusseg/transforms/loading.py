"""From a file to axial slices."""

from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from trusseg.io import Image, read_image
from trusseg.transforms.base import SOURCE, Data, VolumeTransform


def axial_volume(image: Image) -> MetaTensor:
    """A copy of the voxels as (1, left, posterior, superior)."""
    voxels = image.axial(image.ultrasound)
    # Narrow types stay narrow, and each slice contiguous as files have it, which keeps this copy cheap.
    dtype = voxels.dtype.type if voxels.dtype.itemsize <= 2 else np.float32
    slices = torch.from_numpy(np.array(voxels.T, dtype=dtype, order="C"))
    return MetaTensor(slices.permute(2, 1, 0)[None], affine=torch.as_tensor(image.axial_affine))


class LoadAxiald(VolumeTransform):
    """Takes a path or a `trusseg.io.Image`, and permutes and flips its axes to (left, posterior, superior).

    Nothing is interpolated, so an oblique volume is segmented in the stored plane that is closest to axial.
    """

    def apply(self, volume: Any, data: Data) -> MetaTensor:
        image = data[SOURCE] = volume if isinstance(volume, Image) else read_image(volume)
        return axial_volume(image)
