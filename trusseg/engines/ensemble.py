"""Five-fold training with adaptive sampling."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trusseg.engines.affinity import Affinity, learn_affinity, no_affinity
from trusseg.engines.calibration import TYPICAL_GATE, calibrate_gate, held_out_agreement
from trusseg.engines.checkpoints import load_checkpoint, save_tensors
from trusseg.engines.export import held_out_score
from trusseg.engines.fold import FoldTrainer
from trusseg.engines.recipe import FOLDS
from trusseg.engines.sampling import AdaptiveSampler
from trusseg.engines.training import Training
from trusseg.errors import InputError
from trusseg.pipeline import Pipeline
from trusseg.transforms.base import Data

logger = logging.getLogger(__name__)


def _alone(pipeline: Pipeline, data: Data, member: int) -> Data:
    return pipeline.postprocessing({**data, "pred": data["pred"][[member]]})


class EnsembleTrainer(Training):
    """Trains each fold, or only `fold`. `adaptive_share` replaces the recipe's, or that of the run being resumed.

    Jobs for different folds may run at once; the last to end writes the bundle.
    """

    method = "ensemble"

    def __init__(self, *, fold: int | None, adaptive_share: float | None = None, **arguments: Any) -> None:
        if fold not in (None, *range(FOLDS)):
            raise InputError(f"there is no fold {fold}; choose one from 0 to {FOLDS - 1}")
        if adaptive_share is not None and not 0 <= adaptive_share <= 1:
            raise InputError(f"the adaptive share is {adaptive_share}; it must be from 0 to 1")
        super().__init__(**arguments)
        if adaptive_share is not None:
            self.recipe = replace(self.recipe, uniform_floor=round(1.0 - adaptive_share, 6))
        elif stored := self.stored_run():
            self.recipe = replace(self.recipe, uniform_floor=stored["uniform_floor"])
        self.folds = range(FOLDS) if fold is None else [fold]

    def _affinity(self) -> Affinity:
        if self.recipe.uniform_floor == 1:
            return no_affinity(self.dataset)
        path = self.checkpoints / "affinity.pt"
        with self.lock():
            if not path.exists():
                logger.info("learning which of the %d slices are alike", len(self.dataset))
                affinity = learn_affinity(self.dataset, self.recipe.affinity_epochs, self.recipe.seed, self.device)
                save_tensors(path, affinity._asdict())
        return Affinity(**load_checkpoint(path))

    @property
    def stages(self) -> dict[str, Path]:
        return {f"members.{fold}": self.checkpoints / f"fold_{fold}.pt" for fold in range(FOLDS)}

    def train(self) -> None:
        stages = list(self.stages.items())
        pretrained = self.claim([stages[fold][1] for fold in self.folds])
        affinity = self._affinity()
        for fold in self.folds:
            module, path = stages[fold]
            place = AdaptiveSampler(self.dataset, affinity, self.recipe, fold), fold, self.pixel_mm, self.device, path
            self.fit(module, FoldTrainer(*place, inferer=self.inferer, imagenet_weights=pretrained))

    def export(self) -> bool:
        saved = {module: load_checkpoint(path) for module, path in self.stages.items() if path.exists()}
        finished = {module: state for module, state in saved.items() if len(state["curve"]) == self.recipe.epochs}
        if waiting := [fold for fold, module in enumerate(self.stages) if module not in finished]:
            logger.info("the bundle will be written when these folds are trained too: %s", waiting)
            return False
        logger.info("scoring each case with the member that did not train on it")
        writer, folds = self.writer(), self.dataset.folds(self.recipe.seed)
        network = {"_target_": "trusseg.networks.Ensemble", "members": FOLDS, **self.recipe.architecture}
        pipeline, earlier = (
            writer.start(network, finished, self.device),
            self.start and self.start.pipeline(self.device),
        )
        scores, before, agreements = [], [], []
        for case in self.dataset.cases():
            data, fold = pipeline.infer(case.image), folds[case.name]
            agreements += list(held_out_agreement(data["pred"].numpy() > 0.5, fold)[case.has_gland])
            scores.append(held_out_score(case, _alone(pipeline, data, fold), fold))
            if earlier:
                before.append(held_out_score(case, _alone(earlier, earlier.infer(case.image), fold), fold))
        typical = self.start.gate if self.start else TYPICAL_GATE
        gate = calibrate_gate(np.array(agreements), len(set(self.dataset.patients)), typical)
        writer.finish([f"member {fold}" for fold in range(FOLDS)], scores, before, gate)
        return True
