"""The stem and first three stages of ResNet-18, as levels of the multi-scale CNN."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from monai.networks.nets import ResNet
from torch import nn

RESNET_WIDTHS = (64, 64, 128, 256)


class ResNetStage(NamedTuple):
    """One level: the part that halves the resolution, and the part that follows."""

    descend: nn.Module
    blocks: nn.Module


def resnet_stages(imagenet_weights: Mapping[str, torch.Tensor] | None = None) -> list[ResNetStage]:
    """Four stages for grey input, at strides 2 to 16, from a timm or torchvision state dict if given."""
    net = ResNet(
        "basic",
        [2, 2, 2, 1],
        [*RESNET_WIDTHS[1:], 1],  # MONAI insists on a fourth stage; it is never used.
        spatial_dims=2,
        n_input_channels=1,
        conv1_t_stride=2,
        bias_downsample=False,
        feed_forward=False,
    )
    del net.layer4
    if imagenet_weights is not None:
        weights = {key: value for key, value in imagenet_weights.items() if not key.startswith(("layer4.", "fc."))}
        weights["conv1.weight"] = weights["conv1.weight"].sum(dim=1, keepdim=True)
        # Photographs are indexed (row, column) and our slices (x, y).
        net.load_state_dict({key: value.mT if value.ndim == 4 else value for key, value in weights.items()})
    return [
        ResNetStage(nn.Sequential(net.conv1, net.bn1), nn.ReLU(inplace=True)),
        ResNetStage(net.maxpool, net.layer1),
        ResNetStage(net.layer2[0], net.layer2[1]),
        ResNetStage(net.layer3[0], net.layer3[1]),
    ]


def load_imagenet(levels: Iterable[nn.Module], imagenet_weights: Mapping[str, torch.Tensor]) -> None:
    """Put pretrained weights into the encoder levels of a network built with `resnet=True`."""
    for level, stage in zip(levels, resnet_stages(imagenet_weights), strict=True):
        for name, part in stage._asdict().items():
            level.get_submodule(name).load_state_dict(part.state_dict())
