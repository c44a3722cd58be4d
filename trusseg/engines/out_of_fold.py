"""What a new bundle does on each training case with the one member that did not train on it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from trusseg.bundle import open_config
from trusseg.engines.calibration import held_out_agreement
from trusseg.engines.recipe import FOLDS
from trusseg.engines.training_set import TrainingSet
from trusseg.evaluation import CaseScore, score_case
from trusseg.pipeline import Pipeline


class OutOfFold(NamedTuple):
    """Each case's score, with its fold, and `held_out_agreement` on every slice that has gland."""

    scores: list[CaseScore]
    agreements: np.ndarray


def run_out_of_fold(root: Path, dataset: TrainingSet, seed: int, device: torch.device) -> OutOfFold:
    """Through the stored weights and the bundle's pipeline. Refinement is off: the shape models know every case."""
    pipeline: Pipeline = open_config(root, device=device, refine="none").get_parsed_content("pipeline")
    fold_of = np.argmax([dataset.held_out_cases(fold, seed) for fold in range(FOLDS)], axis=0).tolist()
    scores, agreements = [], []
    for case, fold in zip(dataset.cases(), fold_of, strict=True):
        data = pipeline.infer(case.image)
        agreement = held_out_agreement(data["pred"].numpy() > 0.5, fold)
        agreements.append(agreement[case.mask.axial(case.mask.voxels).any(axis=(0, 1))])
        mask = pipeline.postprocessing({**data, "pred": data["pred"][[fold]]})["pred"][0].numpy()
        scores.append(score_case(case.name, case.image.axial(mask) > 0, case.mask))
        scores[-1].row["fold"] = fold
    return OutOfFold(scores, np.concatenate(agreements))
