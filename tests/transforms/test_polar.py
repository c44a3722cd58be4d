import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import Compose

from trusseg.bundle import bundle_root, open_config
from trusseg.geometry.overlap import dice
from trusseg.io import read_mask
from trusseg.networks.localiser import crops_around
from trusseg.transforms import PolarSerialize, PolarSerialized

X, Y = torch.meshgrid(torch.arange(100.0), torch.arange(80.0), indexing="ij")
ANGLES = st.floats(-7, 7)


@given(start=ANGLES)
def test_each_polar_pixel_comes_from_its_place_on_the_ellipse(start):
    x, y = PolarSerialize(size=(12, 5), start=start)(torch.stack([X, Y]), (50, 40, 30, 20)).numpy()
    angle, radius = start + np.radians(30) * np.arange(12)[:, None], np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    assert x == pytest.approx(50 + 30 * radius * np.cos(angle), abs=1e-3)
    assert y == pytest.approx(40 + 20 * radius * np.sin(angle), abs=1e-3)


@given(start=ANGLES)
def test_there_is_no_seam_where_the_angle_wraps(start):
    transform, ramp = PolarSerialize(size=(40, 40), start=start), (X + 2 * Y)[None]
    restored = transform.inverse(transform(ramp, (50, 40, 30, 30)))
    assert (restored - ramp)[0][torch.hypot(X - 50, Y - 40) < 29].abs().max() < 0.5


def round_trip(masks, size, start):
    """Through MONAI's own inversion, for a batch with a crop each."""
    transform = Compose([PolarSerialized(["image", "label"], size=size, start=start)])
    data = transform({"image": masks[:, [0, 0]], "label": masks, "crop": crops_around(masks)})
    assert data["image"].shape == (len(masks), 2, *size)
    return np.array([*map(dice, transform.inverse(data)["label"].numpy() > 0.5, masks.numpy() > 0.5)])


@given(start=ANGLES)
def test_a_gland_comes_back(phantom, start):
    masks = torch.from_numpy(phantom.mask[..., 6:14]).movedim(2, 0)[:, None].float()
    assert round_trip(masks, (160, 48), start).min() >= 0.99


@pytest.mark.parametrize("size", [(160, 48), (400, 400)])
def test_real_glands_come_back(real_data, size):
    for name in ("sidefire_34", "endfire_14"):
        mask = read_mask(real_data / "trus" / "train" / "labels" / f"{name}.nii.gz").voxels
        assert round_trip(torch.from_numpy(mask).movedim(2, 0)[::4, None].float(), size, math.pi / 3).min() >= 0.99


def test_a_crop_is_around_its_ellipse():
    ellipse = (torch.hypot((X - 60) / 20, (Y - 30) / 10) < 1).float()
    assert crops_around(ellipse[None, None])[0].tolist() == pytest.approx([60, 30, 32, 16], abs=0.5)


def test_a_volume_is_serialized_slice_by_slice_and_keeps_its_affine():
    volume = MetaTensor(torch.stack([X, Y], dim=-1)[None], affine=torch.diag(torch.tensor([0.5, 0.5, 3, 1])))
    transform = PolarSerialize(size=(90, 40))
    polar = transform(volume, (50, 40, 30, 30))
    assert torch.equal(polar[0].movedim(2, 0).as_tensor(), transform(torch.stack([X, Y]), (50, 40, 30, 30)).as_tensor())
    restored = transform.inverse(polar)
    assert torch.equal(restored.affine, volume.affine)
    assert (restored - volume)[0][torch.hypot(X - 50, Y - 40) < 29].abs().max() < 0.5


def test_the_rnn_reads_what_the_exported_transform_gives():
    network = open_config(bundle_root("bcrnn")).get_parsed_content("network_def")
    slices, crops = (X * Y)[None, None], torch.tensor([[50.0, 40, 30, 20]])
    exported = PolarSerialize(size=network.size)(slices, crops)
    assert np.corrcoef(network.serialize(slices, crops).ravel(), exported.ravel())[0, 1] == pytest.approx(1, abs=1e-6)
