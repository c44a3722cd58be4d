"""A training run, from its settings to its bundle."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer

from trusseg.bundle import INFERENCE, SHAPES, read_config, read_metadata
from trusseg.devices import training_device
from trusseg.engines.calibration import Calibration
from trusseg.engines.checkpoints import load_checkpoint
from trusseg.engines.data.sampling import AdaptiveSampler
from trusseg.engines.data.training_set import TrainingSet, bridged_mask
from trusseg.engines.definitions import as_network, cnn_arguments, describe, with_branch, without_zones
from trusseg.engines.export import BundleWriter
from trusseg.engines.found import check_found, log_found
from trusseg.engines.held_out import further_scores, held_out_score, structure_lines, verdict
from trusseg.engines.pretrained import NO_PRETRAINING, imagenet_weights
from trusseg.engines.recipe import Recipe
from trusseg.engines.run_folder import RUN_FORMAT, RunFolder, Settings
from trusseg.engines.several import AddingStage, SeveralStage
from trusseg.engines.stage import Stage, seed_step
from trusseg.engines.starting_model import StartingModel
from trusseg.engines.structures import as_names, is_gland, structure_names
from trusseg.io.dataset import LabelledCase
from trusseg.io.naming import GLAND, standard_name
from trusseg.networks.resnet import load_imagenet
from trusseg.pipeline import Pipeline
from trusseg.runtime.errors import InputError
from trusseg.runtime.processes import Processes, joined
from trusseg.scoring.scores import CaseScore
from trusseg.shape_model.shapes import build_shapes, load_shapes
from trusseg.transforms.base import Data

logger = logging.getLogger(__name__)


class Training(ABC):
    """Trains a model's networks one after another, and writes a bundle. Run again, it resumes.

    Args:
        network: builds one network when called; see `definitions`.
        max_epochs: for each network; it replaces the recipe's.
        train_handlers: attached to each network's trainer; see `Stage.fit`.
        preset: the name to record.
        template: the bundle whose `inference.json` the new one takes over.
        structure: what the labels outline, as results and reports will name it; one for each label.
        encoder_weights: see `imagenet_weights`.
        shapes: a file from `trusseg shape-model`. Without one, a gland's shape models are built from the labels.
        start: the model to fine-tune. It is the template, and lends its shape models if the structure is its own.

    Attributes:
        structure, further: the names of the first structure, and of the others.
        is_adding: whether some of those are new to a starting model of the gland, whose gland then stays as it is.
        on_epoch: called after each epoch of each network.
    """

    method: str
    error_excess = 1.0  # See `Calibration`.

    def __init__(
        self,
        *,
        network: Callable[..., torch.nn.Module],
        dataset: TrainingSet,
        inferer: Inferer,
        recipe: Recipe,
        max_epochs: int,
        train_handlers: Sequence[Any],
        preset: str,
        template: str | Path,
        output_dir: str | Path,
        device: str | torch.device | None,
        structure: object,
        encoder_weights: str | Path | None,
        shapes: str | Path | None,
        start: StartingModel | None,
    ) -> None:
        self.recipe, self.preset = replace(recipe, epochs=max_epochs), preset
        self.dataset, self.inferer, self.handlers = dataset, inferer, train_handlers
        self.device, self.processes = training_device(device), Processes()
        self.start, self.template = start, start.root if start else Path(template)
        self.root, self.folder = Path(output_dir), RunFolder(Path(output_dir))
        self.pixel_mm: float = read_config(self.template, INFERENCE)["working_spacing_mm"]
        self.on_epoch: Callable[[Stage], None] = lambda _: None

        usual = start.structures if start else [GLAND]
        self.structure, *self.further = structure_names(as_names(structure), dataset.labels, usual)
        self.is_gland = is_gland(self.structure)
        self.is_same_structure = bool(start and self.structure.casefold() == usual[0].casefold())
        both_are_prostates = standard_name(self.structure) == standard_name(usual[0]) == GLAND
        self.is_adding = bool(
            start and (self.is_same_structure or both_are_prostates) and None in map(start.place_of, self.further)
        )
        if self.is_adding:  # Simulated sweeps teach the gland alone.
            self.recipe = replace(self.recipe, simulated_share=0.0)
        self._check_options(shapes)
        if self.is_gland and (self.is_same_structure or self.is_adding):
            shapes = shapes or self.template / SHAPES
        self.shapes = None if shapes is None else load_shapes(shapes)

        self.network = as_network(network) if self.is_gland else without_zones(as_network(network))
        self.network = with_branch(self.network, len(self.further))
        if architecture := (self.folder.stored_run() or {}).get("architecture"):  # A run of format 1 keeps its own.
            self.network = partial(self.network.func, **architecture)
        is_pretrained = cnn_arguments(self.network).get("resnet") and not start
        self.encoder_weights = encoder_weights if is_pretrained else NO_PRETRAINING

    def _check_options(self, shapes: str | Path | None) -> None:
        if self.further and self.method != "ensemble":
            raise InputError("the boundary-completion model draws one outline; give one `label`, or use the ensemble")
        if not self.is_gland and (shapes or self.dataset.glands):
            raise InputError(f"{self.structure} is not the gland; leave out `shapes` and `glands`, or set `structure`")
        if self.is_gland and read_config(self.template, INFERENCE)["shapes"] is None:
            raise InputError(f"{self.template}: it is no model of the gland; use one that is, or set `structure`")
        if self.start and self.start.details["method"] != self.method:
            raise InputError(f"{self.start.root}: its method is {self.start.details['method']}, not {self.method}")
        if self.start and self.root.resolve().is_relative_to(self.start.root.resolve()):
            raise InputError(f"{self.root}: the model to start from is never written to; choose another folder")

    @property
    @abstractmethod
    def stages(self) -> dict[str, Path]:
        """The checkpoint of each network to train, by its module's name in the whole model."""

    @property
    @abstractmethod
    def channels(self) -> list[str]:
        """The names of the model's maps of the structure."""

    @abstractmethod
    def train(self) -> None:
        """Claim the folder, and bring this job's checkpoints to their last epoch."""

    @abstractmethod
    def held_out_cases(self) -> Iterable[LabelledCase]:
        """The cases that some network has not trained on."""

    @abstractmethod
    def predict_held_out(self, pipeline: Pipeline, case: LabelledCase) -> Data:
        """The postprocessed prediction of that network, as `Calibration.add` describes it."""

    @abstractmethod
    def gate_of(self, agreements: np.ndarray) -> float:
        """The agreement gate, from the agreements on the held-out slices."""

    def parts(self) -> dict[str, Any]:
        """The objects that decide the weights, beside the data."""
        return {"network": self.network, **vars(self.recipe)}

    @cached_property
    def run_settings(self) -> Settings:
        """All that decides the weights, as JSON holds it."""
        run = {"format_version": RUN_FORMAT, "data": self.dataset.digest, "preset": self.preset}
        run |= {"pretrained": self.encoder_weights != NO_PRETRAINING, "is_gland": self.is_gland}
        if self.further:
            run["further"] = self.further
        if self.start:
            run["from"] = self.start.version
        return json.loads(json.dumps(run | self.parts(), default=describe))

    def is_complete(self) -> bool:
        """Whether the bundle is written. Refuses a folder that holds anything but this run."""
        return self.folder.is_complete(self.run_settings)

    def claim(self, cnn_checkpoints: list[Path]) -> dict[str, torch.Tensor] | None:
        """Mark the folder as this run's. Returns the encoder's weights if any of these CNNs has yet to start."""
        pretrained = None if all(map(Path.exists, cnn_checkpoints)) else imagenet_weights(self.encoder_weights)
        self.folder.claim(self.run_settings)
        return pretrained

    def stage_options(self, module: str) -> dict[str, Any]:
        """The arguments that every `Stage` of this run takes, for one of `stages`."""
        options = {"inferer": self.inferer, "pixel_mm": self.pixel_mm, "device": self.device}
        return {**options, "processes": self.processes, "path": self.stages[module]}

    def cnn_stage(
        self,
        module: str,
        network: Callable[[], torch.nn.Module],
        sampler: AdaptiveSampler,
        number: int,
        pretrained: Mapping[str, torch.Tensor] | None,
    ) -> Stage:
        """One of `stages` with a new CNN, whose encoder has the `pretrained` weights if there are any."""
        seed_step(self.recipe.seed, number, step=0, rank=0)
        cnn = network()
        if pretrained is not None:
            load_imagenet(cnn.get_submodule("encoder").children(), pretrained)
        kind = AddingStage if self.is_adding else SeveralStage if self.further else Stage
        return kind(cnn, sampler, number=number, **self.stage_options(module))

    def fit(self, module: str, stage: Stage) -> None:
        """Train one of `stages`."""
        if self.start:
            self.start.copy_weights(module, stage.network, self.further)
        stage.fit(self.handlers, self.on_epoch)

    def finished(self, modules: Iterable[str]) -> dict[str, dict[str, Any]]:
        """The checkpoints of those `stages` that have reached their last epoch."""
        saved = {module: load_checkpoint(self.stages[module]) for module in modules if self.stages[module].exists()}
        epochs = self.recipe.epochs
        return {module: state for module, state in saved.items() if len(state["history"]["curve"]) == epochs}

    def write_shapes(self, writer: BundleWriter) -> None:
        """Give the bundle its shape models, which only a gland has."""
        if self.is_gland:
            glands = (bridged_mask(case) for case in self.dataset.cases() if case.has_gland.any())
            writer.write_shapes(self.shapes or build_shapes(glands))

    def export(self) -> bool:
        """Write the bundle and return True, unless other jobs have yet to finish."""
        checkpoints = self.finished(self.stages)
        if waiting := [path.stem.replace("_", " ") for name, path in self.stages.items() if name not in checkpoints]:
            logger.info("the bundle will be written when these are trained too: %s", ", ".join(waiting))
            return False
        logger.info("writing the bundle, and scoring each held-out case with a network that did not train on it")
        writer = BundleWriter(
            self.root, self.method, self.structure, self.network, self.run_settings, self.start, self.further
        )
        writer.write_model(checkpoints, self.template)
        self.write_shapes(writer)
        pipeline = writer.pipeline(self.device)
        earlier = self.start.pipeline(self.device) if self.start else None
        calibration, scores, before = Calibration(self.gate_of, self.error_excess), [], []
        further: dict[str, list[CaseScore]] = {name: [] for name in self.further}
        for case in self.held_out_cases():
            data = self.predict_held_out(pipeline, case)
            for name, score in further_scores(case, data).items():
                further[name].append(score)
            if not case.has_gland.any():
                continue
            scores.append(held_out_score(case, data))
            calibration.add(case, data, scores[-1])
            if earlier:
                before.append(held_out_score(case, self.predict_held_out(earlier, case)))
        settings = self.start.calibrated if self.start and self.is_adding else calibration.settings()
        writer.finish(self.dataset, self.channels, settings, scores, before, further)
        return True

    def _train_together(self) -> None:
        if self.processes.size > self.recipe.batch_size:
            raise InputError(
                f"{self.processes.size} processes cannot share a batch of {self.recipe.batch_size}; raise `batch_size`"
            )
        names = [self.structure, *self.further]
        if self.processes.is_first:
            log_found(self.dataset, names)
        check_found(self.dataset, names, self.recipe.seed)
        if self.processes.is_first:
            cases, patients = len(self.dataset.names), len(set(self.dataset.patients))
            logger.info("%d cases of %d patients, on %d x %s", cases, patients, self.processes.size, self.device)
            if self.is_adding:
                logger.info("%s stays as it is; to adapt it too, train again from the new bundle", self.structure)
            if not self.is_gland:
                logger.info("%s is not taken for the gland: no simulated sweeps or shape models", self.structure)
        self.train()

    def run(self) -> None:
        """Train what is left to train, and write the bundle if this job is the last to end."""
        with joined(self.device) as self.processes:
            # All look before any writes, so that they agree.
            if not all(self.processes.gather(self.is_complete())):
                self._train_together()
            self.processes.gather(None)
        if not self.processes.is_first:
            return
        if not self.is_complete():
            with self.folder.lock:
                if not (self.is_complete() or self.export()):
                    return
        self.folder.tidy()
        details = read_metadata(self.root)["trusseg"]
        logger.info("%s is complete. %s", self.root, verdict(details))
        for line in structure_lines(details) if self.further else ():
            logger.info("%s", line)
