"""The first paper's table 3, on the withheld patients of `development.py`. Trains the dropout network if need be.

As in the paper, each slice stands alone, on the working grid. The ensemble's gate picks the slices to fit for all.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import torch
from monai.inferers import SimpleInferer
from scipy.special import expit

from trusseg.bundle import open_config
from trusseg.comparisons.calibration import expected_calibration_error, fit_platt
from trusseg.comparisons.dropout import DropoutTrainer, monte_carlo_probabilities
from trusseg.comparisons.staple import staple
from trusseg.engines import TrainingSet, make_recipe
from trusseg.engines.affinity import learn_affinity
from trusseg.engines.pretrained import imagenet_weights
from trusseg.engines.sampling import AdaptiveSampler
from trusseg.metrics import dice, surface_distances
from trusseg.transforms.fusion import kohavi_wolpert, pairwise_agreement
from trusseg.transforms.refinement import fit_slices

DROPOUT_PASSES = 10


def volumes(slices: torch.Tensor) -> np.ndarray:
    """From (Z, channels, X, Y) to (channels, X, Y, Z)."""
    return slices.movedim(0, 3).numpy()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work, cpu = parser.parse_args().work, torch.device("cpu")
    part = open_config(work / "bundle").get_parsed_content
    ensemble, shapes, pixel_mm = part("network"), part("shapes"), part("working_spacing_mm")
    train, withheld = (TrainingSet(work / name, part("preprocessing")) for name in ("train", "withheld"))
    recipe = make_recipe()
    sampler = AdaptiveSampler(train, learn_affinity(train, recipe.affinity_epochs, recipe.seed, cpu), recipe, 0)
    dropout = DropoutTrainer(
        sampler, 0, pixel_mm, cpu, work / "dropout.pt", inferer=SimpleInferer(), imagenet_weights=imagenet_weights(None)
    )
    dropout.fit()

    torch.set_grad_enabled(False)
    single, validation = ensemble.members[0], [train[index][None] for index in sampler.validation]
    logits = torch.cat([single(pair[:, :1]).flatten() for pair in validation]).numpy()
    a, b = fit_platt(logits, torch.cat([pair[:, 1].flatten() for pair in validation]).numpy() > 0.5)

    rows: dict[str, list[tuple[float, float, list[float]]]] = {}
    for stack in withheld.stacks:
        images, truth = stack.slices[:, :1].float(), volumes(stack.slices.float())[1] > 0.5
        members = volumes(ensemble(images))
        uncertain = pairwise_agreement(members > 0.5) < part("agreement_gate")
        maps = {
            "One CNN": members[0],
            "Platt scaling": expit(a * volumes(single(images))[0] + b),
            "Monte Carlo dropout": volumes(
                monte_carlo_probabilities(dropout.network.eval(), images, DROPOUT_PASSES)
            ).mean(axis=0),
            "Ensemble": members.mean(axis=0),
        }
        finals = {name: (probability, probability) for name, probability in maps.items()}
        for name, probability in list(maps.items())[1:]:
            fitted, _ = fit_slices(probability, 1 - kohavi_wolpert(probability), uncertain, True, shapes)
            finals[f"{name} and the fit"] = probability, fitted
        fused = maps["Ensemble"].copy()
        for z in np.flatnonzero(uncertain):
            fused[..., z] = staple(members[..., z] > 0.5)
        finals["Ensemble and STAPLE"] = fused, fused
        for name, (probability, final) in finals.items():
            pairs = zip(np.moveaxis(final > 0.5, 2, 0), np.moveaxis(truth, 2, 0), strict=True)
            distances = [surface_distances(*pair, (pixel_mm,) * 2).hausdorff_mm for pair in pairs]
            rows.setdefault(name, []).append(
                (dice(final > 0.5, truth), expected_calibration_error(probability, truth), distances)
            )

    print("| Method | Dice | Slice HD | Its 95th percentile | ECE |")
    for name, cases in rows.items():
        dices, errors, by_case = zip(*cases, strict=True)
        pooled = np.concatenate(by_case)
        distances_mm = f"{pooled.mean():.2f} | {np.percentile(pooled, 95):.1f}"
        print(f"| {name} | {100 * np.mean(dices):.1f} | {distances_mm} | {np.mean(errors):.4f} |")


if __name__ == "__main__":
    main()
