"""A training run: a folder that holds its checkpoints until it becomes a bundle."""

import json
import logging
import shutil
from abc import ABC, abstractmethod
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from monai.inferers import Inferer

from trusseg.bundle import FORMAT_VERSION, INFERENCE, METADATA, checked_structure, read_config, read_metadata
from trusseg.devices import choose_device
from trusseg.engines.export import BundleWriter
from trusseg.engines.pretrained import NO_PRETRAINING, imagenet_weights
from trusseg.engines.recipe import Recipe
from trusseg.engines.training_set import TrainingSet
from trusseg.errors import InputError
from trusseg.io.atomic import write_json
from trusseg.shape_model.shapes import build_shapes, load_shapes

logger = logging.getLogger(__name__)


class Training(ABC):
    """Trains and writes a bundle. Run again, it resumes.

    Args:
        max_epochs: replaces the recipe's, unless None.
        template: the bundle whose configs the new one takes over.
        structure: what the labels outline, as results and reports will name it.
        encoder_weights: see `imagenet_weights`.
        shapes: a file from `trusseg shape-model`. Without one, the shape models are built from the labels.
    """

    def __init__(
        self,
        *,
        dataset: TrainingSet,
        inferer: Inferer,
        recipe: Recipe,
        max_epochs: int | None,
        template: str | Path,
        output_dir: str | Path,
        device: str | torch.device | None,
        structure: str,
        encoder_weights: str | Path | None,
        shapes: str | Path | None,
    ) -> None:
        self.recipe = recipe if max_epochs is None else replace(recipe, epochs=max_epochs)
        self.dataset, self.inferer, self.device = dataset, inferer, choose_device(device)
        self.template, self.root, self.structure = Path(template), Path(output_dir), checked_structure(structure)
        cnn = recipe.architecture.get("localiser", recipe.architecture)
        self.encoder_weights = encoder_weights if cnn["resnet"] else NO_PRETRAINING
        self.shapes = None if shapes is None else load_shapes(shapes)
        self.pixel_mm: float = read_config(self.template, INFERENCE)["working_spacing_mm"]
        self.checkpoints = self.root / "checkpoints"

    @abstractmethod
    def train(self) -> None:
        """Claim the folder, and bring this job's checkpoints to their last epoch."""

    @abstractmethod
    def export(self) -> bool:
        """Write the bundle, unless other jobs have yet to finish."""

    @cached_property
    def run_settings(self) -> dict[str, Any]:
        """All that decides the weights, as JSON holds it."""
        pretrained = self.encoder_weights != NO_PRETRAINING
        run = {"format_version": FORMAT_VERSION, "data": self.dataset.digest, "pretrained": pretrained}
        return json.loads(json.dumps({**run, **asdict(self.recipe)}))

    def _require_same_run(self, stored: dict[str, Any]) -> None:
        if changed := [name for name, value in self.run_settings.items() if stored.get(name) != value]:
            raise InputError(
                f"{self.root}: it holds a training run that differs in {', '.join(changed)}; "
                "repeat that run's command to resume it, or choose another folder"
            )

    def _is_complete(self) -> bool:
        """Whether the bundle is written. Refuses a folder that holds anything but this run."""
        settings = self.checkpoints / "run.json"
        if (self.root / METADATA).exists():
            self._require_same_run(read_metadata(self.root)["trusseg"]["training"])
            return True
        if settings.exists():
            self._require_same_run(read_config(self.checkpoints, Path(settings.name)))
        elif self.root.is_file() or any(
            path.name not in ("checkpoints", "lock", "run.json")
            for path in (*self.root.glob("[!.]*"), *self.checkpoints.glob("[!.]*"))
        ):
            raise InputError(f"{self.root}: it is neither empty nor a training run; choose another folder")
        return False

    def lock(self) -> FileLock:
        """Held while one of several jobs writes what they share."""
        return FileLock(self.checkpoints / "lock")

    def claim(self, cnn_checkpoints: list[Path]) -> dict[str, torch.Tensor] | None:
        """Mark the folder as this run's. Returns the encoder's weights if any of these CNNs has yet to start."""
        pretrained = None if all(map(Path.exists, cnn_checkpoints)) else imagenet_weights(self.encoder_weights)
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        with self.lock():
            self._is_complete()  # Another job may have claimed the folder meanwhile.
            write_json(self.checkpoints / "run.json", self.run_settings)
        return pretrained

    def writer(self) -> BundleWriter:
        shapes = self.shapes or build_shapes(case.mask for case in self.dataset.cases())
        return BundleWriter(self.root, self.template, self.dataset, shapes, self.run_settings, self.structure)

    def run(self) -> None:
        if not self._is_complete():
            logger.info(
                "%d cases of %d patients, on %s", len(self.dataset.names), len(set(self.dataset.patients)), self.device
            )
            self.train()
            with self.lock():
                if not (self._is_complete() or self.export()):
                    return
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        for leftover in self.root.glob("*/.*.partial.*"):  # Of a run that was killed while it wrote the bundle.
            leftover.unlink(missing_ok=True)
        score = read_metadata(self.root)["trusseg"]["out_of_fold"]["dice"]
        logger.info("%s is complete; mean Dice on held-out patients %.1f", self.root, score)
