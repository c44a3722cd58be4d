"""Training the boundary-completion model: the localiser, each level in turn, then the active shape model."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from trusseg.bundle import ACTIVE_SHAPE
from trusseg.engines.affinity import no_affinity, subsample
from trusseg.engines.calibration import GATED_SHARE, bounded_gate
from trusseg.engines.checkpoints import load_checkpoint
from trusseg.engines.export import held_out_score
from trusseg.engines.fold import FoldTrainer
from trusseg.engines.level import LevelTrainer
from trusseg.engines.recipe import PRESETS
from trusseg.engines.sampling import AdaptiveSampler
from trusseg.engines.training import Training
from trusseg.errors import InputError
from trusseg.networks.bcrnn import VIEWPOINTS, BoundaryCompletion
from trusseg.networks.localiser import Localiser, has_gland
from trusseg.shape_model.active_shape import build_active_shape
from trusseg.transforms.base import AGREEMENT

logger = logging.getLogger(__name__)
HELD_OUT_FOLD = 0
_SHAPE_MAPS = 300  # As in the paper.


class LocaliserTrainer(FoldTrainer):
    network_type = Localiser


class CascadeTrainer(Training):
    """One model, from which a fifth of the patients are held out for its curves, scores and gate."""

    def __init__(self, *, fold: int | None, **arguments: Any) -> None:
        if fold is not None:
            raise InputError("the boundary-completion model has no folds; leave out --fold")
        super().__init__(**arguments)

    def train(self) -> None:
        recipe, affinity, path = self.recipe, no_affinity(self.dataset), self.checkpoints / "localiser.pt"
        pretrained = self.claim([path])
        shared = {name: getattr(recipe, name) for name in ("epochs", "steps_per_epoch", "batch_size", "seed")}
        as_a_member = replace(PRESETS["default"], architecture=recipe.architecture["localiser"], **shared)
        sampler = AdaptiveSampler(self.dataset, affinity, as_a_member, HELD_OUT_FOLD)
        localiser = LocaliserTrainer(
            sampler, 0, self.pixel_mm, self.device, path, inferer=self.inferer, imagenet_weights=pretrained
        )
        localiser.fit()

        torch.manual_seed(recipe.seed)
        self.model = BoundaryCompletion(**recipe.architecture).to(self.device)
        self.model.add_module("localiser", localiser.network.eval())
        sampler = AdaptiveSampler(self.dataset, affinity, recipe, HELD_OUT_FOLD)
        for depth in range(len(self.model.levels)):
            path = self.checkpoints / f"level_{depth}.pt"
            LevelTrainer(sampler, depth, self.pixel_mm, self.device, path, model=self.model).fit()

    @torch.no_grad()
    def _maps_and_masks(self, held_out: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The cascade's map and the true mask, for slices spread over the training cases."""
        training = np.flatnonzero(~held_out[self.dataset.case_of])
        pairs = [
            self.dataset[index][None]
            for index in training[subsample(self.dataset.case_of[training], 10 * _SHAPE_MAPS)[0]]
        ]
        pairs = [pair for pair in pairs if has_gland(pair[:, 1:])] or [pair for pair in pairs if pair[:, 1].max() > 0.5]
        for pair in pairs[:: -(-len(pairs) // _SHAPE_MAPS)]:
            maps = self.model.eval()(pair[:, :1].to(self.device))[0, :VIEWPOINTS]
            yield maps.mean(dim=0).cpu().numpy(), (pair[0, 1] > 0.5).numpy()

    def export(self) -> bool:
        logger.info("building the active shape model, and scoring the held-out cases")
        held_out, writer = self.dataset.held_out_cases(HELD_OUT_FOLD, self.recipe.seed), self.writer()
        build_active_shape(self._maps_and_masks(held_out)).save(self.root / ACTIVE_SHAPE)
        files = {"localiser": "localiser", **{f"levels.{k}": f"level_{k}" for k in range(len(self.model.levels))}}
        stages = {module: load_checkpoint(self.checkpoints / f"{name}.pt") for module, name in files.items()}
        network = {"_target_": "trusseg.networks.BoundaryCompletion", **self.recipe.architecture}
        pipeline = writer.start(network, stages, self.device)
        scores, agreements = [], []
        for case in (case for case, is_held_out in zip(self.dataset.cases(), held_out, strict=True) if is_held_out):
            data = pipeline.postprocessing(pipeline.infer(case.image))
            agreements += list(data[AGREEMENT][case.has_gland])
            scores.append(held_out_score(case, data, HELD_OUT_FOLD))
        channels = [*(f"viewpoint {viewpoint}" for viewpoint in range(VIEWPOINTS)), "localiser"]
        writer.finish("bcrnn", channels, scores, bounded_gate(float(np.quantile(agreements, GATED_SHARE))))
        return True
