"""Training one network, with MONAI's `SupervisedTrainer` and `SupervisedEvaluator`."""

import inspect
import itertools
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.handlers import Checkpoint
from monai.engines import IterationEvents, SupervisedEvaluator, SupervisedTrainer
from monai.inferers import Inferer
from monai.transforms import Randomizable

from trusseg.devices import has_fast_bfloat16
from trusseg.engines.checkpoints import load_checkpoint, move_when_written, save_tensors
from trusseg.engines.data.sampling import AdaptiveSampler
from trusseg.engines.handlers import HeldOutScores, History
from trusseg.engines.progress import attach_progress
from trusseg.networks.zones import as_channels
from trusseg.runtime.processes import Processes
from trusseg.runtime.threads import one_blas_thread
from trusseg.transforms.base import Data

logger = logging.getLogger(__name__)
_VALIDATION_BATCH = 16


def seed_step(seed: int, stage: int, step: int, rank: int) -> np.random.Generator:
    """Seed PyTorch for one step of one process, and return NumPy's generator for it. Step 0 draws the weights."""
    rng = np.random.default_rng([seed, stage, step, rank])
    torch.manual_seed(int(rng.integers(2**32)))
    return rng


def _raise(error: BaseException) -> None:
    raise error


class Stage:
    """The loop of Karimi et al.'s figure 4 for a CNN: train for an epoch, validate, and adapt the sampling.

    Each step's randomness comes from the seed, the stage's `number` and the step's, so a resumed run repeats an
    uninterrupted one exactly. Several processes each draw a share of the batch and add up their gradients.

    Args:
        sampler: draws the batches, and brings the recipe.
        path: the checkpoint of the last finished epoch.
        pixel_mm: that of the working grid.
    """

    rate_factor = 1.0  # Of the recipe's scheduled learning rate.

    def __init__(
        self,
        network: torch.nn.Module,
        sampler: AdaptiveSampler,
        *,
        number: int,
        path: Path,
        inferer: Inferer,
        pixel_mm: float,
        device: torch.device,
        processes: Processes,
    ) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.sampler, self.recipe, self.inferer = sampler, sampler.recipe, inferer
        self.number, self.path, self.name = number, path, path.stem.replace("_", " ")
        self.device, self.processes = device, processes
        self.steps = self.recipe.steps_per_epoch or math.ceil(len(sampler.training) / self.recipe.batch_size)
        self.optimizer = self.recipe.optimizer(self.network.parameters())
        self.history, self.scores = History(), HeldOutScores(pixel_mm)
        self._states = {"network": self.network, "optimizer": self.optimizer, "history": self.history}
        self._unfinished = path.with_name(f".{os.getpid()}.partial.{path.stem}")
        self._share = processes.share_of(self.recipe.batch_size)
        self._losses: list[torch.Tensor] = []

    def prepare(self, batch: Data) -> tuple[Any, Any]:
        """From an augmented batch to the inputs of `infer` and the target of `loss`."""
        has_zones = getattr(self.network, "zone_head", None) is not None
        return batch["image"], as_channels(batch["label"], batch["zones"]) if has_zones else batch["label"]

    def infer(self, inputs: Any, network: torch.nn.Module) -> torch.Tensor:
        """The logits for (N, 1, X, Y) slices, computed in bfloat16 where that is fast."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_fast_bfloat16(self.device)):
            return self.inferer(inputs, network).float()

    def loss(self, outputs: torch.Tensor, target: Any) -> torch.Tensor:
        """Of this process's part of the batch."""
        return self.recipe.loss(outputs, target)

    def predict(self, image: torch.Tensor) -> torch.Tensor:
        """The (N, 1, X, Y) probabilities that are validated, without postprocessing."""
        return self.infer(image, self.network)[:, :1].sigmoid()

    def batches(self, first_step: int) -> Iterator[Data]:
        """Augmented batches without end. Each is drawn only when asked for, with the sampling as it then is."""
        for step in itertools.count(first_step):
            rng = seed_step(self.recipe.seed, self.number, step, self.processes.rank)
            if isinstance(self.recipe.augmentation, Randomizable):
                self.recipe.augmentation.set_random_state(torch.initial_seed())
            drawn = self.sampler.draw(rng, self._share)
            yield self._augmented({key: value.to(self.device) for key, value in drawn.items()})

    def _augmented(self, batch: Data) -> Data:
        if self.sampler.is_gland:
            return self.recipe.augmentation(batch)
        # Augmentation darkens the first label channel and fills the implant with needles, as suits a gland alone.
        nothing = torch.zeros_like(batch["implant"])
        label = torch.cat([nothing, batch["label"]], dim=1)
        batch = self.recipe.augmentation({**batch, "label": label, "implant": nothing})
        return {**batch, "label": batch["label"][:, 1:]}

    def _evaluator(self, trainer: Engine) -> SupervisedEvaluator:
        def predict_case(images: torch.Tensor, _: torch.nn.Module) -> torch.Tensor:
            return torch.cat([self.predict(part) for part in images.split(_VALIDATION_BATCH)])

        def record(evaluator: Engine) -> None:
            self.history.errors = self.scores.errors
            self.history.curve[-1] |= evaluator.state.metrics["held_out"]
            trainer.state.metrics |= evaluator.state.metrics["held_out"]

        evaluator = SupervisedEvaluator(
            self.device,
            self.sampler.validation_cases(),
            self.network,
            inferer=predict_case,  # type: ignore[arg-type]
            decollate=False,
        )
        self.scores.attach(evaluator, "held_out")
        evaluator.add_event_handler(Events.COMPLETED, record)
        return evaluator

    def _trainer(self) -> SupervisedTrainer:
        done, weight = len(self.history.curve), self._share / self.recipe.batch_size
        trainer = SupervisedTrainer(
            self.device,
            self.recipe.epochs,
            self.batches(first_step=done * self.steps + 1),
            self.network,
            self.optimizer,
            loss_function=lambda outputs, target: self.loss(outputs, target) * weight,
            epoch_length=self.steps,
            prepare_batch=lambda batch, *_: self.prepare(batch),
            inferer=self.infer,  # type: ignore[arg-type]
            decollate=False,
            optim_set_to_none=True,
        )
        trainer.load_state_dict({"epoch": done, "epoch_length": self.steps, "max_epochs": self.recipe.epochs})
        trainer.state.name = self.name
        trainer.add_event_handler(Events.EXCEPTION_RAISED, _raise)  # Before `StatsHandler` can print a traceback.
        trainer.add_event_handler(Events.ITERATION_STARTED, self._schedule)
        trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self._add_up)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._record_loss)
        return trainer

    def _schedule(self, trainer: Engine) -> None:
        if self.recipe.schedule:
            progress = (trainer.state.iteration - 0.5) / (self.steps * self.recipe.epochs)
            for group in self.optimizer.param_groups:
                group["lr"] = self.optimizer.defaults["lr"] * self.rate_factor * self.recipe.schedule(progress)

    def _add_up(self, trainer: SupervisedTrainer) -> None:
        self._losses.append(trainer.state.output["loss"].detach().clone())
        gradients = [weights.grad for weights in self.network.parameters() if weights.grad is not None]
        self.processes.add_up([*gradients, self._losses[-1]])

    def _record_loss(self, trainer: Engine) -> None:
        loss = torch.stack(self._losses).mean().item()
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss of {self.name} is {loss} in epoch {trainer.state.epoch}")
        self._losses.clear()
        self.history.curve.append({"epoch": trainer.state.epoch, "loss": loss})
        trainer.state.metrics = {"loss": loss}

    def _attach(self, trainer: Engine, handlers: Sequence[Any]) -> None:
        """Attach the config's handlers. One given as a class is first built, with the arguments that it names."""
        offered = {
            "validator": self._evaluator(trainer),
            "save_dict": self._states,
            "save_dir": self._unfinished,
            "log_dir": self.path.parents[1] / "logs" / self.path.stem,
        }
        for handler in handlers:
            if isinstance(handler, type | partial):
                wanted = inspect.signature(handler).parameters.keys() - partial(handler).keywords.keys()
                handler = handler(**{name: value for name, value in offered.items() if name in wanted})
            handler.attach(trainer)
            if hasattr(handler, "close"):
                trainer.add_event_handler(Events.COMPLETED, handler.close)

    def _keep_checkpoint(self, trainer: Engine) -> None:
        """`CheckpointSaver` writes in place, so its file counts once it is moved. The last epoch is always kept."""
        written = self._unfinished / f"checkpoint_epoch={trainer.state.epoch}.pt"
        if written.exists():
            move_when_written(written, self.path)
        elif trainer.state.epoch == self.recipe.epochs:
            save_tensors(self.path, {name: part.state_dict() for name, part in self._states.items()})

    def _adapt_sampling(self) -> None:
        errors = self.processes.gather(self.history.errors)[0]
        if errors.size:
            self.sampler.adapt(errors)

    def fit(self, handlers: Sequence[Any] = (), on_epoch: Callable[["Stage"], None] = lambda _: None) -> None:
        """Train to the last epoch, going on from the checkpoint if there is one. The first process runs `handlers`."""
        if self.path.exists():
            Checkpoint.load_objects(self._states, load_checkpoint(self.path))
            logger.info("%s: resuming after epoch %d", self.name, len(self.history.curve))
        self._adapt_sampling()
        if len(self.history.curve) == self.recipe.epochs:
            return
        trainer = self._trainer()
        if self.processes.is_first:
            self._attach(trainer, handlers)
            attach_progress(trainer, self.name, self.steps * self.recipe.epochs)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._keep_checkpoint)
            trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: on_epoch(self))
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._adapt_sampling)
        with one_blas_thread():
            trainer.run()
