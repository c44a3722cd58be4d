"""Reading the networks' zones, and finding the gland's ends from them."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection

from trusseg.geometry.overlap import slice_areas
from trusseg.steps.ends import find_ends, given_ends, is_gland
from trusseg.steps.fan import has_echoes
from trusseg.steps.zones import ZONES as ZONE_NAMES
from trusseg.transforms.base import (
    ENDS,
    EXTENT,
    ZONES,
    Data,
    PredictionTransform,
    array_of,
    one_channel,
    sweep_of,
    with_voxels,
)

_LEAST_IN_A_SWEEP = 0.25  # A doubtful gland is drawn and flagged. Only noise and the like get none.


class SplitZonesd(PredictionTransform):
    """Moves a prediction's last five channels, which are constant over each slice, to `zones_key` as (Z, 5)."""

    def __init__(self, keys: KeysCollection, *, zones_key: KeysCollection = ZONES, **options: Any) -> None:
        super().__init__(keys, **options)
        self.zones_keys = self.one_for_each_key(zones_key)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        result = dict(data)
        for key, zones_key in self.key_iterator(result, self.zones_keys):
            channels = array_of(data[key])
            result[zones_key] = channels[-len(ZONE_NAMES) :, 0, 0].T.copy()
            result[key] = with_voxels(data[self.image_key], channels[: -len(ZONE_NAMES)])
        return result


class FindEndsd(PredictionTransform):
    """Finds the ends of the gland in a one-channel map, and clears the slices past them.

    Frames that make no sweep are judged one by one. Each `*_key` takes one name for each of `keys`.

    Args:
        zones_key: what `SplitZonesd` left.
        ends_key: the user's first and last Z, which are taken as they are, if there are any.
        extent_key: where to leave the `steps.ends.Ends`, or None for frames and for a scan of no gland.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        zones_key: KeysCollection = ZONES,
        ends_key: KeysCollection = ENDS,
        extent_key: KeysCollection = EXTENT,
        **options: Any,
    ) -> None:
        super().__init__(keys, **options)
        self.other_keys = (
            self.one_for_each_key(zones_key),
            self.one_for_each_key(ends_key, optional=True),
            self.one_for_each_key(extent_key),
        )

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        result, sweep = dict(data), sweep_of(data[self.image_key])
        imaged, step_mm = has_echoes(sweep.voxels), sweep.spacing_mm[2]
        z_mm = np.arange(len(imaged)) * step_mm
        for key, zones_key, ends_key, extent_key in self.key_iterator(result, *self.other_keys):
            probability, zones, ends = one_channel(data, key), np.asarray(data[zones_key]), None
            areas_mm2 = slice_areas(probability > 0.5) * sweep.spacing_mm[:2].prod()
            kept = is_gland(zones) & (areas_mm2 > 0)
            if ends_key in data:
                ends = given_ends(data[ends_key], step_mm)
            elif sweep.has_surface and areas_mm2[is_gland(zones, _LEAST_IN_A_SWEEP)].any():
                ends = find_ends(zones[imaged], areas_mm2[imaged], z_mm[imaged], step_mm)
            result[extent_key] = ends
            result[key] = with_voxels(data[self.image_key], probability[None] * (ends.holds(z_mm) if ends else kept))
        return result
