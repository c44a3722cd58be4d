"""Writing trained networks as a bundle of the same form as the shipped ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from trusseg.bundle import (
    INFERENCE,
    METADATA,
    OUT_OF_FOLD,
    SHAPES,
    TRAIN,
    WEIGHTS,
    bundle_root,
    open_config,
    read_config,
)
from trusseg.engines.checkpoints import save_tensors
from trusseg.engines.data.training_set import TrainingSet
from trusseg.engines.definitions import FOLDS, Network, cnn_arguments, describe, model_definition
from trusseg.engines.held_out import accuracy, structure_lines, verdict
from trusseg.engines.metadata import DESCRIPTIONS, make_metadata
from trusseg.engines.starting_model import StartingModel
from trusseg.engines.structures import is_gland, prior_of
from trusseg.io.tables import write_table
from trusseg.pipeline import Pipeline
from trusseg.runtime.atomic import replacing, write_json, write_text
from trusseg.runtime.templates import render
from trusseg.scoring.scores import CaseScore
from trusseg.scoring.summary import summarise
from trusseg.shape_model.plot import plot_modes
from trusseg.shape_model.shapes import Shapes
from trusseg.steps.zones import ZONES

Checkpoints = Mapping[str, Mapping[str, Any]]  # By the name of their module in the whole model.

# The postprocessing that holds for a gland alone, and that a model of another structure therefore lacks.
GLAND_STEPS = ("SplitZonesd", "FindEndsd", "KeepLargestGlandd")
_FURTHER_STEP = "trusseg.transforms.OutlineFurtherd"
_SAME_IN_EVERY_BUNDLE = (Path("configs", "evaluate.json"), Path("configs", "logging.conf"))
_CURVES = {"loss": "Training loss", "dice": "Held-out Dice", "slice_hausdorff_mm": "Held-out slice Hausdorff (mm)"}


def _as_stored(value: torch.Tensor) -> torch.Tensor:
    """In float16 wherever the values fit."""
    fits = value.is_floating_point() and value.abs().max() < torch.finfo(torch.float16).max
    return (value.half() if fits else value).contiguous()


def _write_curves(docs: Path, checkpoints: Checkpoints) -> None:
    curves = {name: checkpoint["history"]["curve"] for name, checkpoint in checkpoints.items()}
    rows = [{"network": name, **row} for name, curve in curves.items() for row in curve]
    write_table(docs / "learning_curves.csv", ["network", "epoch", *_CURVES], rows)
    figure = Figure(figsize=(11, 3), layout="constrained")
    for column, (key, title) in enumerate(_CURVES.items()):
        axes = figure.add_subplot(1, len(_CURVES), column + 1, title=title, xlabel="Epoch")
        for name, curve in curves.items():
            points = {row["epoch"]: row[key] for row in curve if key in row}
            axes.plot(list(points), list(points.values()), ".-", label=name)
    axes.legend()
    with replacing(docs / "learning_curves.png") as partial:
        figure.savefig(partial, dpi=80, metadata={"Software": None})


def _write_scores(path: Path, scores: Sequence[CaseScore], folds: Mapping[str, int]) -> None:
    rows = [{**score.row, "fold": folds[score.case]} for score in scores]
    write_table(path, list(rows[0]), rows)


@dataclass(frozen=True)
class BundleWriter:
    """First the model and any shapes, then `finish`: scores and the gate are measured through the bundle itself."""

    root: Path
    method: str
    structure: str
    network: Network
    run_settings: dict[str, Any]
    start: StartingModel | None
    further: Sequence[str] = ()

    @property
    def _has_zones(self) -> bool:
        return bool(cnn_arguments(self.network).get("zones"))

    def _inference_config(self, template: Path) -> dict[str, Any]:
        config = read_config(template, INFERENCE)
        config |= {"network_def": model_definition(self.network), "zones": self._has_zones}
        config["error_scale"] = 1.0 if is_gland(self.structure) else None  # Until it is measured.
        steps = config["postprocessing"]["transforms"]
        steps[:] = [step for step in steps if step["_target_"] != _FURTHER_STEP]
        if self.further:
            structures = {"names": list(self.further), "priors": [prior_of(name) for name in self.further]}
            steps.insert(0, {"_target_": _FURTHER_STEP, "keys": "pred", **structures, "members": FOLDS})
        may_be_short = not is_gland(self.structure) or "none" in map(prior_of, self.further)
        if may_be_short and "member_step_mm" in config:  # It could lie between two of a member's slices.
            config["member_step_mm"] = None
        if not is_gland(self.structure):
            config |= {"shapes": None, "refine": "none"}
            steps[:] = [step for step in steps if not step["_target_"].endswith(GLAND_STEPS)]
        return config

    def _train_config(self) -> dict[str, Any]:
        """Today's, set to build the network that was trained, since `monai.bundle.load` reads this config."""
        config = read_config(bundle_root(self.method), TRAIN)
        if self.run_settings["preset"] in config["presets"]:
            config["preset"] = self.run_settings["preset"]
        config["presets"][config["preset"]]["network"] = describe(self.network)
        return config

    def write_model(self, checkpoints: Checkpoints, template: Path) -> None:
        """The weights, their learning curves and the configs. `inference.json` follows that of `template`."""
        write_json(self.root / INFERENCE, self._inference_config(template))
        write_json(self.root / TRAIN, self._train_config())
        for name in _SAME_IN_EVERY_BUNDLE:
            write_text(self.root / name, (bundle_root(self.method) / name).read_text(encoding="utf-8"))
        weights = {
            f"{module}.{key}": _as_stored(value)
            for module, checkpoint in checkpoints.items()
            for key, value in checkpoint["network"].items()
        }
        save_tensors(self.root / WEIGHTS, weights)
        _write_curves(self.root / "docs", checkpoints)

    def write_shapes(self, shapes: Shapes) -> None:
        """The shape models, and a picture of their modes."""
        shapes.save(self.root / SHAPES)
        plot_modes(shapes, self.root / "docs" / "shape_modes.png")

    def pipeline(self, device: torch.device) -> Pipeline:
        """That of the new bundle, without refinement: the shapes know every case."""
        return open_config(self.root, device=device, refine="none").get_parsed_content("pipeline")

    def finish(
        self,
        dataset: TrainingSet,
        channels: Sequence[str],
        calibrated: Mapping[str, Any],
        scores: Sequence[CaseScore],
        before: Sequence[CaseScore],
        further: Mapping[str, Sequence[CaseScore]],
    ) -> None:
        """Write what the held-out cases showed. The metadata comes last, and marks the bundle complete.

        Args:
            channels: the names of the model's maps of the structure.
            calibrated: values for `inference.json`.
            before: the scores of the model that a fine-tuning started from.
            further: by name, the scores of the structures after the first.
        """
        write_json(self.root / INFERENCE, {**read_config(self.root, INFERENCE), **calibrated})
        folds = dataset.folds(self.run_settings["seed"])
        _write_scores(self.root / OUT_OF_FOLD, scores, folds)
        if before:
            _write_scores(self.root / "docs" / "before.csv", before, folds)
        details = {
            "method": self.method,
            "structure": self.structure,
            "data": {"cases": len(dataset.names), "patients": len(set(dataset.patients)), "slices": len(dataset)},
            "training": self.run_settings,
            "folds": (self.start.details.get("folds", {}) if self.start else {}) | folds,
            **accuracy(scores, before),
        }
        for name, its_scores in further.items():
            _write_scores(self.root / "docs" / f"out_of_fold_{name}.csv", its_scores, folds)
        if further:
            details["structures"] = [self.structure, *further]
            details["further"] = {name: summarise(its_scores).to_dict() for name, its_scores in further.items()}
        words = {"verdict": verdict(details), "structure_lines": structure_lines(details) if further else []}
        card = render("model_card.md.jinja", description=DESCRIPTIONS[self.method], **words, **details)
        write_text(self.root / "docs" / "README.md", card)
        inherited = self.start.licence if self.start else None
        write_text(self.root / "LICENSE", render("model_card_licence.txt.jinja", inherited=inherited, **details))
        outputs = [f"{self.structure}, {channel}" for channel in channels]
        outputs += [f"zone: {zone}" for zone in ZONES if self._has_zones]
        outputs += [f"{name}, {channel}" for channel in channels for name in self.further]
        changelog = self.start.changelog if self.start else {}
        write_json(self.root / METADATA, make_metadata(self.root / WEIGHTS, outputs, details, changelog))
