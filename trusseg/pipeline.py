"""The one inference pipeline. A bundle's `inference.json` supplies its parts."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from monai.inferers import Inferer

from trusseg.bundle import read_metadata
from trusseg.devices import choose_device
from trusseg.errors import plain_input_errors
from trusseg.io import Image
from trusseg.segmentation import Segmentation
from trusseg.transforms.base import Data


class Pipeline:
    """Preprocessing, network and postprocessing. It keeps nothing between calls, so threads may share it."""

    def __init__(
        self,
        *,
        preprocessing: Callable[[Data], Data],
        network: torch.nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[Data], Data],
        device: str | torch.device | None,
        bundle_root: str | Path,
    ) -> None:
        self.preprocessing, self.inferer, self.postprocessing = preprocessing, inferer, postprocessing
        self.device, self.bundle_root = choose_device(device), Path(bundle_root)
        self.network: torch.nn.Module = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return read_metadata(self.bundle_root)

    def run(self, image: Image) -> Data:
        """The transforms' dictionary, with the mask under "pred"."""
        with plain_input_errors():
            data = self.preprocessing({"image": image})
            data["pred"] = self.inferer(data["image"].as_tensor()[None].to(self.device), self.network)[0]
            return self.postprocessing(data)

    def __call__(self, image: Image) -> Segmentation:
        return Segmentation(self.run(image), self.metadata)
