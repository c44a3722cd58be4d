"""Training one member of the ensemble."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.inferers import Inferer
from monai.losses import DiceLoss
from torch.nn import functional as F

from trusseg.devices import has_fast_bfloat16
from trusseg.engines.checkpoints import load_checkpoint, save_tensors
from trusseg.engines.progress import attach_progress
from trusseg.engines.sampling import AdaptiveSampler, hausdorff_errors
from trusseg.metrics import dice
from trusseg.networks import MultiScaleNet
from trusseg.networks.resnet import load_imagenet
from trusseg.transforms import RandUltrasoundBatchd

logger = logging.getLogger(__name__)
_WARM_UP = 0.05
_VALIDATION_BATCH = 16


def warm_cosine(progress: float) -> float:
    """The learning rate's factor when `progress`, from 0 to 1, of the steps are done."""
    return min(progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


class FoldTrainer(Engine):
    """The loop of the paper's figure 4: train for an epoch, validate, adapt the sampling, save a checkpoint.

    Each step's randomness comes from the seed, the fold and the step's number, so a resumed run repeats an
    uninterrupted one exactly.
    """

    network_type = MultiScaleNet

    def __init__(
        self, sampler: AdaptiveSampler, fold: int, inferer: Inferer, pixel_mm: float, device: torch.device, path: Path
    ) -> None:
        super().__init__(lambda *_: self._step())
        self.sampler, self.fold, self.inferer, self.pixel_mm = sampler, fold, inferer, pixel_mm
        self.device, self.path = device, path
        recipe = self.recipe = sampler.recipe
        self.steps = recipe.steps_per_epoch or math.ceil(len(sampler.training) / recipe.batch_size)
        torch.manual_seed(int(self._rng(0).integers(2**32)))
        self.network = self.network_type(**recipe.architecture).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )
        self.augment = RandUltrasoundBatchd(crop=recipe.crop, spacing_mm=pixel_mm)
        self.dice_loss = DiceLoss(sigmoid=True, batch=True, smooth_nr=1, smooth_dr=1)
        self.curve: list[dict[str, float]] = []
        self._losses: list[torch.Tensor] = []
        self.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, self.fold, step])

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_fast_bfloat16(self.device)):
            return self.inferer(images, self.network)

    def loss(self, outputs: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        cross_entropy = F.binary_cross_entropy_with_logits(outputs, label)
        return self.dice_loss(outputs, label) + self.recipe.cross_entropy * cross_entropy

    def _step(self) -> None:
        rng = self._rng(self.state.iteration)
        self.augment.set_random_state(int(rng.integers(2**32)))
        batch = self.augment({key: value.to(self.device) for key, value in self.sampler.draw(rng).items()})
        if self.recipe.schedule == "cosine":
            progress = (self.state.iteration - 0.5) / (self.steps * self.recipe.epochs)
            self.optimizer.param_groups[0]["lr"] = self.recipe.learning_rate * warm_cosine(progress)
        loss = self.loss(self._logits(batch["image"]), batch["label"])
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self._losses.append(loss.detach())

    @torch.no_grad()
    def _validate(self) -> tuple[float, np.ndarray]:
        """The held-out cases' mean Dice and their slices' errors, on the working grid and without postprocessing."""
        dataset, validation = self.sampler.dataset, self.sampler.validation
        predictions, labels, scores = [], [], []
        self.network.eval()
        for case in np.unique(dataset.case_of[validation]):
            pairs = torch.stack([dataset[index] for index in validation[dataset.case_of[validation] == case]])
            logits = [self._logits(part.to(self.device)) for part in pairs[:, :1].split(_VALIDATION_BATCH)]
            prediction, label = (torch.cat(logits)[:, 0] > 0).cpu().numpy(), (pairs[:, 1] > 0.5).numpy()
            scores.append(dice(prediction, label))
            predictions += list(prediction)
            labels += list(label)
        self.network.train()
        return 100 * float(np.mean(scores)), hausdorff_errors(predictions, labels, self.pixel_mm)

    def _end_epoch(self) -> None:
        loss = torch.stack(self._losses).mean().item()
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss of fold {self.fold} is {loss} in epoch {self.state.epoch}")
        self._losses.clear()
        score, errors = self._validate()
        self.sampler.adapt(errors)
        epoch, distance = self.state.epoch, float(errors.mean())
        self.curve.append({"epoch": epoch, "loss": loss, "dice": score, "slice_hausdorff_mm": distance})
        state = {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}
        save_tensors(self.path, {**state, "errors": torch.from_numpy(errors), "curve": self.curve})
        message = "fold %d, epoch %d/%d: loss %.3f, held-out Dice %.1f, slice Hausdorff %.1f mm"
        logger.info(message, self.fold, epoch, self.recipe.epochs, loss, score, distance)

    def fit(self, imagenet_weights: Mapping[str, torch.Tensor] | None) -> None:
        """Go on from the checkpoint or, without one, start from the given encoder weights."""
        if self.path.exists():
            saved = load_checkpoint(self.path)
            self.network.load_state_dict(saved["network"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.sampler.adapt(saved["errors"].numpy())
            self.curve = saved["curve"]
            logger.info("fold %d: resuming after epoch %d", self.fold, len(self.curve))
        elif imagenet_weights is not None:
            load_imagenet(self.network.encoder, imagenet_weights)
        if len(self.curve) < self.recipe.epochs:
            self.load_state_dict(
                {"epoch": len(self.curve), "epoch_length": self.steps, "max_epochs": self.recipe.epochs}
            )
            attach_progress(self, f"fold {self.fold}", self.steps * self.recipe.epochs)
            self.run(range(self.steps))
