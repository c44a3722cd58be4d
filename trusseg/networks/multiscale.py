"""The multi-scale CNN of Karimi et al. 2019, section 2.2.2."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from trusseg.networks.resnet import RESNET_WIDTHS, ResNetStage, resnet_stages
from trusseg.networks.zones import ZoneHead, as_channels, constant_channels

INPUT_KERNELS = (3, 5, 7, 9, 11)
LEVELS = len(INPUT_KERNELS)

Unit = Callable[..., nn.Module]


def _activation(slope: float) -> nn.Module:
    return nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)


def _unit(*conv_args: int, batch_norm: bool, slope: float) -> nn.Module:
    """A convolution (inputs, outputs, kernel, stride, padding), its batch norm if any, and the activation."""
    conv = nn.Conv2d(*conv_args, bias=not batch_norm)  # type: ignore[misc, arg-type]
    nn.init.kaiming_normal_(conv.weight, a=slope)
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels) if batch_norm else nn.Identity(), _activation(slope))


class Halve(nn.Module):
    """The mean of each 2 x 2 pixels. On few channels, a convolution takes it several times faster than pooling."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """From (N, C, X, Y) to (N, C, X / 2, Y / 2)."""
        channels = features.shape[1]
        if channels > 8:
            return F.avg_pool2d(features, 2)
        return F.conv2d(features, features.new_full([channels, 1, 2, 2], 0.25), stride=2, groups=channels)


def _input_tap(level: int, width: int, unit: Unit) -> nn.Module:
    """Features straight from the image. Pools first where the stride would skip pixels."""
    kernel, stride = INPUT_KERNELS[level], 2**level
    if stride > kernel:
        return nn.Sequential(Halve(), unit(1, width, kernel, stride // 2, kernel // 2))
    return unit(1, width, kernel, stride, kernel // 2)


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions added to their input."""

    def __init__(self, width: int, unit: Unit) -> None:
        super().__init__()
        self.body = nn.Sequential(unit(width, width, 3, 1, 1), unit(width, width, 3, 1, 1))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """The result has the input's shape."""
        return features + self.body(features)


class EncoderLevel(nn.Module):
    """Joins features of the image with those of every finer level, then applies residual blocks.

    With a ResNet `stage`, the joined features are added to the stage's own, and its blocks are the residual blocks.
    """

    def __init__(
        self,
        finer_widths: Sequence[int],
        width: int,
        tap_width: int,
        unit: Unit,
        stage: ResNetStage | None,
        after_join: nn.Module,
    ) -> None:
        super().__init__()
        level = len(finer_widths)
        self.input_tap = _input_tap(level, tap_width, unit)
        self.forwarded = unit(sum(finer_widths), tap_width, 2, 2)
        self.join = nn.Conv2d(2 * tap_width, width, 1, bias=False)
        self.after_join = after_join
        self.descend = stage.descend if stage else None
        self.blocks = stage.blocks if stage else ResidualBlock(width, unit)
        if stage:  # Start as the pretrained network alone.
            nn.init.zeros_(self.join.weight)

    def forward(self, image: torch.Tensor, finer: torch.Tensor, previous: torch.Tensor) -> torch.Tensor:
        """`finer` holds all finer levels at twice this resolution; `previous` feeds the ResNet stage."""
        both = torch.cat([self.input_tap(image), self.forwarded(finer)], dim=1)
        features = self.after_join(self.join(both))
        if self.descend is not None:
            features += self.descend(previous)
        return self.blocks(features)


class DecoderLevel(nn.Module):
    """Doubles the resolution by transposed convolution and joins the encoder's features."""

    def __init__(
        self, coarse_width: int, skip_width: int, width: int, unit: Unit, after_join: nn.Module, residual: bool
    ) -> None:
        super().__init__()
        self.up = nn.ConvTranspose2d(coarse_width, width, 2, 2, bias=False)
        self.skip = nn.Conv2d(skip_width, width, 1, bias=False)
        self.after_join = after_join
        self.mix = ResidualBlock(width, unit) if residual else unit(width, width, 3, 1, 1)

    def forward(self, coarse: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        """`skip` has twice the resolution of `coarse`, and so has the result."""
        return self.mix(self.after_join(self.up(coarse)) + self.after_join(self.skip(skip)))


class Branch(nn.Module):
    """A second decoder on the same encoder, with a channel of logits for each of `count` structures."""

    def __init__(self, decoder: nn.ModuleList, width: int, count: int, spread: float) -> None:
        super().__init__()
        self.decoder = copy.deepcopy(decoder)
        self.head = nn.Conv2d(width, count, 1)
        nn.init.normal_(self.head.weight, std=spread)
        self.head.bias = nn.Parameter(torch.full([count], -4.0))

    def forward(self, levels: list[torch.Tensor]) -> torch.Tensor:
        """From the encoder's features, finest first, to logits at the decoder's resolution."""
        features = levels[-1]
        for index, level in enumerate(self.decoder):
            features = level(features, levels[-2 - index])
        return self.head(features)


class MultiScaleNet(nn.Module):
    """Maps slices (N, 1, X, Y) to logits of the same shape. X and Y are multiples of 16.

    Args:
        widths: channels of the five levels, at strides 1, 2, 4, 8 and 16.
        tap_widths: for the four coarser levels, the channels taken from the image, and again from the finer levels.
        decoder_widths: channels from stride 8 towards stride 1. With fewer than four, the logits are interpolated
            the rest of the way.
        batch_norm: normalise after each convolution.
        slope: of the leaky ReLU; 0 gives a plain ReLU.
        resnet: run the four coarser levels through the stem and first three stages of ResNet-18.
        zones: append five constant channels, the logits of where along the gland the slice lies (`steps.zones`).
        further: append a channel for each of this many further structures, which may overlap.
        activate_joins: follow the joining, transposed and skip convolutions by the activation too, as the paper does.
        residual_decoder: end each level of the decoder with a residual block, as the paper does, not a convolution.
    """

    def __init__(
        self,
        *,
        widths: Sequence[int],
        tap_widths: Sequence[int],
        decoder_widths: Sequence[int],
        batch_norm: bool,
        slope: float,
        resnet: bool,
        zones: bool = False,
        further: int = 0,
        activate_joins: bool = False,
        residual_decoder: bool = False,
    ) -> None:
        super().__init__()
        if len(widths) != LEVELS or len(tap_widths) != LEVELS - 1 or not 0 < len(decoder_widths) < LEVELS:
            raise ValueError("give five widths, four tap_widths and one to four decoder_widths")
        if resnet and tuple(widths[1:]) != RESNET_WIDTHS:
            raise ValueError(f"with resnet=True the last four widths must be {RESNET_WIDTHS}")
        unit = partial(_unit, batch_norm=batch_norm, slope=slope)
        stages: Sequence[ResNetStage | None] = resnet_stages() if resnet else [None] * (LEVELS - 1)
        after_join = _activation(slope) if activate_joins else nn.Identity()
        # Beside ResNet, which has no full-resolution stage, this level stays a bare convolution to keep it cheap.
        self.finest = (
            _input_tap(0, widths[0], partial(unit, batch_norm=False))
            if resnet
            else nn.Sequential(_input_tap(0, widths[0], unit), ResidualBlock(widths[0], unit))
        )
        self.encoder = nn.ModuleList(
            EncoderLevel(widths[:level], widths[level], tap_widths[level - 1], unit, stages[level - 1], after_join)
            for level in range(1, LEVELS)
        )
        self.halve = Halve()
        self.decoder = nn.ModuleList(
            DecoderLevel(coarse, skip, width, unit, after_join, residual_decoder)
            for (coarse, width), skip in zip(pairwise([widths[-1], *decoder_widths]), widths[-2::-1], strict=False)
        )
        self.head = nn.Conv2d(decoder_widths[-1], 1, 1)
        # Start near "no gland" and steep enough to become sure soon; PyTorch's default wastes the first epochs.
        spread = 0.4 if batch_norm else 0.01
        nn.init.normal_(self.head.weight, std=spread)
        self.head.bias = nn.Parameter(torch.tensor([-2.0]))
        self.zone_head = ZoneHead(widths[-1]) if zones else None
        self.branch = Branch(self.decoder, decoder_widths[-1], further, spread) if further else None
        self.output_stride = 2 ** (LEVELS - 1 - len(decoder_widths))

    def encode(self, image: torch.Tensor) -> list[torch.Tensor]:
        """The encoder's features at each level, finest first."""
        image = image.to(self.head.weight.dtype)
        finer = self.finest(image)
        levels = [finer]
        for index, level in enumerate(self.encoder):
            if index:
                finer = torch.cat([self.halve(finer), levels[-1]], dim=1)
            levels.append(level(image, finer, levels[-1] if index else image))
        return levels

    def decode(self, levels: list[torch.Tensor]) -> torch.Tensor:
        """The decoder's last features, which the head reads."""
        features = levels[-1]
        for index, level in enumerate(self.decoder):
            features = level(features, levels[-2 - index])
        return features

    def features(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What the heads read: the decoder's last features, and the encoder's coarsest."""
        levels = self.encode(image)
        return self.decode(levels), levels[-1]

    def at_full_size(self, outputs: torch.Tensor) -> torch.Tensor:
        """Interpolate the head's outputs to the input's size."""
        return F.interpolate(outputs.float(), scale_factor=float(self.output_stride), mode="bilinear")

    def heads(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits in their smallest form, as float32.

        Returns:
            A map of the outline and of each further structure, at the decoder's resolution; and the zones' (N, 5),
            or (N, 0) if there are none.
        """
        levels = self.encode(image)
        maps = self.head(self.decode(levels)).float()
        if self.branch is not None:
            maps = torch.cat([maps, self.branch(levels).float()], dim=1)
        zones = maps[:, :0, 0, 0]
        if self.zone_head is not None:
            zones = self.zone_head(levels[-1])
        return maps, zones

    def logits(self, image: torch.Tensor) -> torch.Tensor:
        """What `forward` gives, under a name that TorchScript lets a subclass call."""
        maps, zones = self.heads(image)
        maps = self.at_full_size(maps)
        return torch.cat([maps[:, :1], constant_channels(zones, maps), maps[:, 1:]], dim=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """The outline's logits, then those of any zones, then those of any further structures."""
        return self.logits(image)


def to_probabilities(logits: torch.Tensor) -> torch.Tensor:
    """A network's (N, 1, X, Y) logits as probabilities, followed by those of the zones if it has these channels."""
    outline = logits[:, :1].float().sigmoid()
    return outline if logits.shape[1] == 1 else as_channels(outline, logits[:, 1:, 0, 0].softmax(dim=1))
