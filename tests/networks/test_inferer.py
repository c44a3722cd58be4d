import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from torch.utils._python_dispatch import TorchDispatchMode

from trusseg import Segmenter
from trusseg.geometry.overlap import dice
from trusseg.networks import AxialInferer, Ensemble
from trusseg.networks.multiscale import Halve
from trusseg.phantom import make_phantom


class Reader(torch.nn.Module):
    """A member whose logit is its slice's grey level, and which notes the levels that it has seen."""

    zone_head = branch = None

    def __init__(self):
        super().__init__()
        self.seen = []

    def heads(self, image):
        self.seen += image[:, 0, 0, 0].tolist()
        return image, image[:, :0, 0, 0]

    def at_full_size(self, maps):
        return maps


def run(levels, distance_mm, step_mm=2, **meta):
    """The five members' logits on each slice, and the levels that each saw."""
    ensemble = Ensemble.__new__(Ensemble)
    torch.nn.Module.__init__(ensemble)
    ensemble.members = torch.nn.ModuleList(Reader() for _ in range(5))
    voxels = torch.tensor(levels, dtype=torch.float32).expand(1, 2, 2, -1)
    volume = MetaTensor(voxels, affine=torch.diag(torch.tensor([0.8, 0.8, distance_mm, 1])), meta=meta)
    outputs = AxialInferer(step_mm=step_mm)(volume[None], ensemble.eval())
    return outputs[0, :, 0, 0].as_tensor(), [member.seen for member in ensemble.members]


def test_on_slices_of_1_mm_three_members_take_the_even_ones_and_two_the_odd():
    _, seen = run([1, 2, 3, 4, 5, 6, 7], distance_mm=1)
    assert seen == [[1, 3, 5, 7]] * 3 + [[1, 2, 4, 6, 7]] * 2


@pytest.mark.parametrize(
    "options", [{"distance_mm": 1.1}, {"distance_mm": 0.5, "step_mm": None}, {"distance_mm": 1, "steps_known": False}]
)
def test_all_see_thick_slices_and_separate_frames(options):
    assert run([1, 2, 3, 4, 5], **options)[1] == [[1, 2, 3, 4, 5]] * 5


@given(st.lists(st.booleans(), min_size=1, max_size=40).filter(any), st.sampled_from([0.4, 0.5, 0.8, 1, 2.5]))
def test_every_imaged_slice_is_seen_and_a_straight_line_comes_back_whole(imaged, distance_mm):
    levels = np.arange(1, len(imaged) + 1) / 16 * imaged
    outputs, seen = run(levels.tolist(), distance_mm)
    assert set().union(*seen) == set(levels[imaged])
    assert torch.allclose(outputs, (torch.tensor(levels).sigmoid() * torch.tensor(imaged)).float(), atol=1e-6)


def test_black_padding_changes_no_turn():
    assert run([0, 0, 0, 1, 2, 3, 4, 5, 6, 0], 0.5)[1] == run([1, 2, 3, 4, 5, 6], 0.5)[1]


def test_turns_leave_the_gland_and_its_ends_where_they_were(segmenter):
    image, every = make_phantom(5, spacing_mm=(0.8, 0.8, 0.8)).image, Segmenter(device="cpu")
    every.pipeline.inferer.step_mm = None
    masks = [each(image).mask > 0 for each in (segmenter, every)]
    ends = [np.flatnonzero(mask.any(axis=(0, 1)))[[0, -1]] for mask in masks]
    assert 0.985 < dice(*masks) < 1
    assert np.abs(ends[0] - ends[1]).max() <= 1
    assert every.pipeline.settings() != segmenter.pipeline.settings()  # So that a rerun is not skipped.


@pytest.mark.parametrize("channels", [1, 4, 68])
def test_halving_is_average_pooling(channels):
    features = torch.rand(2, channels, 8, 6)
    assert torch.allclose(Halve()(features), torch.nn.AvgPool2d(2)(features))


@pytest.mark.parametrize("model", ["ensemble", "bcrnn"])
def test_the_networks_use_no_float64_which_apple_gpus_lack(model):
    pipeline, types = Segmenter(model, device="cpu").pipeline, set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, _, args=(), kwargs=None):
            types.update(each.dtype for each in args if isinstance(each, torch.Tensor))
            return function(*args, **kwargs or {})

    with Watch(), torch.no_grad():
        pipeline.network(torch.rand(1, 1, 32, 32))
    assert torch.float32 in types and torch.float64 not in types
