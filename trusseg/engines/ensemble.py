"""Five-fold training, from a checked data set to a bundle."""

import json
import logging
import shutil
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from monai.inferers import Inferer

from trusseg.bundle import FORMAT_VERSION, INFERENCE, METADATA, SHAPES, checked_structure, read_config, read_metadata
from trusseg.devices import choose_device
from trusseg.engines.affinity import Affinity, learn_affinity
from trusseg.engines.checkpoints import load_checkpoint, save_tensors
from trusseg.engines.export import write_bundle
from trusseg.engines.fold import FoldTrainer
from trusseg.engines.pretrained import NO_PRETRAINING, imagenet_weights
from trusseg.engines.recipe import FOLDS, Recipe
from trusseg.engines.sampling import AdaptiveSampler
from trusseg.engines.training_set import TrainingSet
from trusseg.errors import InputError
from trusseg.io.atomic import write_json
from trusseg.shape_model.shapes import build_shapes, load_shapes

logger = logging.getLogger(__name__)


class EnsembleTrainer:
    """Learns the affinities, trains each fold, and writes the bundle. Run again, it resumes.

    Args:
        max_epochs: replaces the recipe's, unless None.
        template: the bundle whose configs the new one takes over.
        fold: train only this fold. Jobs for different folds may run at once; the last to end writes the bundle.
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
        fold: int | None,
        structure: str,
        encoder_weights: str | Path | None,
        shapes: str | Path | None,
    ) -> None:
        if fold not in (None, *range(FOLDS)):
            raise InputError(f"there is no fold {fold}; choose one from 0 to {FOLDS - 1}")
        self.recipe = recipe if max_epochs is None else replace(recipe, epochs=max_epochs)
        self.dataset, self.inferer, self.device = dataset, inferer, choose_device(device)
        self.template, self.root, self.structure = Path(template), Path(output_dir), checked_structure(structure)
        self.folds = range(FOLDS) if fold is None else [fold]
        self.encoder_weights = encoder_weights if recipe.architecture["resnet"] else NO_PRETRAINING
        self.shapes = None if shapes is None else load_shapes(shapes)
        self.checkpoints = self.root / "checkpoints"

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
        elif self.root.is_file() or any(path != self.checkpoints for path in self.root.glob("[!.]*")):
            raise InputError(f"{self.root}: it is neither empty nor a training run; choose another folder")
        return False

    def _lock(self) -> FileLock:
        """Held while one of several jobs writes what they share."""
        return FileLock(self.checkpoints / "lock")

    def _affinity(self) -> Affinity:
        path = self.checkpoints / "affinity.pt"
        if not path.exists():
            logger.info("learning which of the %d slices are alike", len(self.dataset))
            affinity = learn_affinity(self.dataset, self.recipe.affinity_epochs, self.recipe.seed, self.device)
            save_tensors(path, affinity._asdict())
        return Affinity(**load_checkpoint(path))

    def _checkpoint(self, fold: int) -> Path:
        return self.checkpoints / f"fold_{fold}.pt"

    def _train(self) -> None:
        unstarted = any(not self._checkpoint(fold).exists() for fold in self.folds)
        pretrained = imagenet_weights(self.encoder_weights) if unstarted else None
        self.checkpoints.mkdir(parents=True, exist_ok=True)
        with self._lock():
            self._is_complete()  # Another job may have claimed the folder meanwhile.
            write_json(self.checkpoints / "run.json", self.run_settings)
            affinity = self._affinity()
        pixel_mm = read_config(self.template, INFERENCE)["working_spacing_mm"]
        for fold in self.folds:
            sampler = AdaptiveSampler(self.dataset, affinity, self.recipe, fold)
            FoldTrainer(sampler, fold, self.inferer, pixel_mm, self.device, self._checkpoint(fold)).fit(pretrained)

    def _join(self) -> bool:
        """Write the bundle if every fold has finished."""
        with self._lock():
            if self._is_complete():
                return True
            saved = {fold: load_checkpoint(path) for fold in range(FOLDS) if (path := self._checkpoint(fold)).exists()}
            finished = {fold: state for fold, state in saved.items() if len(state["curve"]) == self.recipe.epochs}
            if waiting := [fold for fold in range(FOLDS) if fold not in finished]:
                logger.info("the bundle will be written when these folds are trained too: %s", waiting)
                return False
            logger.info("scoring each case with the member that did not train on it")
            folds = list(finished.values())
            (self.shapes or build_shapes(case.mask for case in self.dataset.cases())).save(self.root / SHAPES)
            write_bundle(self.root, self.template, self.dataset, folds, self.run_settings, self.structure, self.device)
            return True

    def run(self) -> None:
        if not self._is_complete():
            logger.info(
                "%d cases of %d patients, on %s", len(self.dataset.names), len(set(self.dataset.patients)), self.device
            )
            self._train()
            if not self._join():
                return
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        for leftover in self.root.glob("*/.*.partial.*"):  # Of a run that was killed while it wrote the bundle.
            leftover.unlink(missing_ok=True)
        score = read_metadata(self.root)["trusseg"]["out_of_fold"]["dice"]
        logger.info("%s is complete; mean out-of-fold Dice %.1f", self.root, score)
