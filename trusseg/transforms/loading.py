"""From a file or a tensor to axial slices, with the scan's own grid kept in the metadata."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import ImageMetaKey, MetaKeys

from trusseg.geometry.image import Image
from trusseg.geometry.layout import copy_by_slices
from trusseg.io import to_image
from trusseg.io.grids import check_same_grid
from trusseg.io.nifti import grid_header
from trusseg.steps.sweep import STEPS_KNOWN
from trusseg.transforms.base import REGION, Data, array_of, name_of, with_voxels


def axial_volume(image: Image) -> MetaTensor:
    """A copy of the voxels as (1, left, posterior, superior), with the scan's own grid in the metadata."""
    voxels = image.axial(image.ultrasound)
    dtype = voxels.dtype.type if voxels.dtype.itemsize <= 2 else np.float32  # Narrow types keep the copy cheap.
    region = image.region or (slice(None), slice(None))
    meta = {
        ImageMetaKey.FILENAME_OR_OBJ: image.name,
        MetaKeys.AFFINE: torch.tensor(image.axial_affine),
        MetaKeys.ORIGINAL_AFFINE: image.affine,
        MetaKeys.SPATIAL_SHAPE: np.array(image.voxels.shape),
        STEPS_KNOWN: image.slice_distance_mm is not None,
        REGION: np.array([side.indices(size)[:2] for side, size in zip(region, image.voxels.shape, strict=False)]),
    }
    return MetaTensor(torch.from_numpy(copy_by_slices(voxels, dtype))[None], meta=meta)


def input_grid(volume: MetaTensor) -> Image:
    """The scan that a volume was loaded from, as far as its metadata tells: its grid, with all voxels 0."""
    shape = tuple(int(size) for size in volume.meta[MetaKeys.SPATIAL_SHAPE])
    affine = np.asarray(volume.meta[MetaKeys.ORIGINAL_AFFINE], float)
    whole = [[0, shape[0]], [0, shape[1]]]
    i, j = np.asarray(volume.meta.get(REGION, whole)).tolist()
    region = None if [i, j] == whole else (slice(*i), slice(*j))
    voxels = np.broadcast_to(np.uint8(0), shape)
    return Image(name_of(volume), voxels, affine, (True,) * 3, grid_header(shape, affine), region=region)


class LoadAxiald(MapTransform, InvertibleTransform):
    """Takes paths, `MetaTensor`s or all else that `to_image` does, and turns their axes to (left, posterior, superior).

    Nothing is interpolated, so an oblique volume is segmented in the stored plane that is closest to axial. All `keys`
    must cover the same voxels, in any axis order. Each volume's metadata gets "filename_or_obj", "original_affine",
    "spatial_shape", "steps_known" and "ultrasound_region".
    """

    def __init__(self, keys: KeysCollection, *, allow_missing_keys: bool = False) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        result = dict(data)
        images = {key: to_image(result[key]) for key in self.key_iterator(result)}
        for index, (key, image) in enumerate(images.items()):
            if index:
                check_same_grid(image, next(iter(images.values())))
            result[key] = axial_volume(image)
            self.push_transform(result[key], orig_size=image.voxels.shape)
        return result

    def inverse(self, data: Mapping[Hashable, Any]) -> Data:
        """Each of `keys` in its file's axis order, as (channels, i, j, k)."""
        result = dict(data)
        for key in self.key_iterator(result):
            scan = input_grid(result[key])
            voxels = np.stack([scan.from_axial(channel) for channel in array_of(result[key])])
            result[key] = with_voxels(result[key], voxels, scan.affine)
            self.pop_transform(result[key])
        return result
