"""The convolutional autoencoder with a self-expressive layer (Karimi et al. 2019, section 2.2.1)."""

import torch
from torch import nn


class SliceAutoencoder(nn.Module):
    """Kernels 5, 3, 3 and widths 10, 20, 30, each at stride 2. Images are square, with a side divisible by 8."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(1, 10, 5, 2, 2), nn.ReLU(inplace=True)),
            *(nn.Conv2d(10, 20, 3, 2, 1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(20, 30, 3, 2, 1), nn.ReLU(inplace=True)),
        )
        self.decoder = nn.Sequential(
            *(nn.ConvTranspose2d(30, 20, 3, 2, 1, 1), nn.ReLU(inplace=True)),
            *(nn.ConvTranspose2d(20, 10, 3, 2, 1, 1), nn.ReLU(inplace=True)),
            nn.ConvTranspose2d(10, 1, 5, 2, 2, 1),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.decoder(self.encoder(images))


class SelfExpression(nn.Module):
    """Eq. 4: writes each image's code as a linear combination of the codes of other images.

    Gamma is zero on its diagonal, and also between images of one of `groups`, which numbers each image's patient.
    Otherwise neighbouring slices would explain each other, and eq. 6, which only compares patients, would get noise.
    """

    allowed: torch.Tensor

    def __init__(self, groups: torch.Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(len(groups), len(groups)))
        self.register_buffer("allowed", groups[:, None] != groups)

    @property
    def gamma(self) -> torch.Tensor:
        return self.weight * self.allowed

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        return (self.gamma.T @ codes.flatten(1)).view(codes.shape)

    def affinity(self) -> torch.Tensor:
        """C = |Gamma| + |Gamma transposed|."""
        magnitude = self.gamma.detach().abs()
        return magnitude + magnitude.T
