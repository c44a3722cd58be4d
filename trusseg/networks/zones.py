"""The head that says where along the gland a slice lies."""

import torch
from torch import nn

from trusseg.steps.zones import ZONES

_WIDTH, _VIEWS = 32, 4


class ZoneHead(nn.Module):
    """Maps features (N, channels, X, Y) to logits (N, 5) for `ZONES`.

    It pools by attention, so that the size of the picture around the gland does not matter.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = nn.Conv2d(channels, _VIEWS, 1)
        self.values = nn.Conv2d(channels, _WIDTH, 1)
        self.output = nn.Linear(_VIEWS * _WIDTH, len(ZONES))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        attention = self.attention(features).float().flatten(2).softmax(dim=2)
        values = self.values(features).float().flatten(2)
        pooled = attention @ values.transpose(1, 2)
        return self.output(pooled.flatten(1).relu()).float()


def constant_channels(zones: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """(N, 5) values as constant channels, of the size of the (N, C, X, Y) maps `like`: inferers pass on one tensor."""
    return zones[:, :, None, None].expand(-1, -1, like.shape[2], like.shape[3])


def as_channels(maps: torch.Tensor, zones: torch.Tensor) -> torch.Tensor:
    """Append (N, 5) values to (N, C, X, Y) maps, each as a constant channel."""
    return torch.cat([maps, constant_channels(zones, maps)], dim=1)
