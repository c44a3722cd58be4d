"""Five-fold training with adaptive sampling."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from trusseg.engines.affinity import Affinity, learn_affinity
from trusseg.engines.calibration import calibrate_gate, held_out_agreement
from trusseg.engines.checkpoints import load_checkpoint, save_tensors
from trusseg.engines.export import held_out_score
from trusseg.engines.fold import FoldTrainer
from trusseg.engines.recipe import FOLDS
from trusseg.engines.sampling import AdaptiveSampler
from trusseg.engines.training import Training
from trusseg.errors import InputError

logger = logging.getLogger(__name__)


class EnsembleTrainer(Training):
    """Learns the affinities, then trains each fold, or only `fold`.

    Jobs for different folds may run at once; the last to end writes the bundle.
    """

    def __init__(self, *, fold: int | None, **arguments: Any) -> None:
        if fold not in (None, *range(FOLDS)):
            raise InputError(f"there is no fold {fold}; choose one from 0 to {FOLDS - 1}")
        super().__init__(**arguments)
        self.folds = range(FOLDS) if fold is None else [fold]

    def _affinity(self) -> Affinity:
        path = self.checkpoints / "affinity.pt"
        with self.lock():
            if not path.exists():
                logger.info("learning which of the %d slices are alike", len(self.dataset))
                affinity = learn_affinity(self.dataset, self.recipe.affinity_epochs, self.recipe.seed, self.device)
                save_tensors(path, affinity._asdict())
        return Affinity(**load_checkpoint(path))

    def _checkpoint(self, fold: int) -> Path:
        return self.checkpoints / f"fold_{fold}.pt"

    def train(self) -> None:
        pretrained = self.claim([self._checkpoint(fold) for fold in self.folds])
        affinity = self._affinity()
        for fold in self.folds:
            sampler = AdaptiveSampler(self.dataset, affinity, self.recipe, fold)
            place = self.pixel_mm, self.device, self._checkpoint(fold)
            FoldTrainer(sampler, fold, *place, inferer=self.inferer, imagenet_weights=pretrained).fit()

    def export(self) -> bool:
        saved = {fold: load_checkpoint(path) for fold in range(FOLDS) if (path := self._checkpoint(fold)).exists()}
        finished = {fold: state for fold, state in saved.items() if len(state["curve"]) == self.recipe.epochs}
        if waiting := [fold for fold in range(FOLDS) if fold not in finished]:
            logger.info("the bundle will be written when these folds are trained too: %s", waiting)
            return False
        logger.info("scoring each case with the member that did not train on it")
        writer = self.writer()
        network = {"_target_": "trusseg.networks.Ensemble", "members": FOLDS, **self.recipe.architecture}
        pipeline = writer.start(network, {f"members.{fold}": state for fold, state in finished.items()}, self.device)
        fold_of = np.argmax([self.dataset.held_out_cases(fold, self.recipe.seed) for fold in range(FOLDS)], axis=0)
        scores, agreements = [], []
        for case, fold in zip(self.dataset.cases(), fold_of.tolist(), strict=True):
            data = pipeline.infer(case.image)
            agreements += list(held_out_agreement(data["pred"].numpy() > 0.5, fold)[case.has_gland])
            alone = pipeline.postprocessing({**data, "pred": data["pred"][[fold]]})
            scores.append(held_out_score(case, alone, fold))
        gate = calibrate_gate(np.array(agreements), len(set(self.dataset.patients)))
        writer.finish("ensemble", [f"member {fold}" for fold in range(FOLDS)], scores, gate)
        return True
