"""Training, on Ignite engines. Bundle configs name what is exported here."""

from trusseg.engines.cascade import CascadeTrainer
from trusseg.engines.ensemble import EnsembleTrainer
from trusseg.engines.recipe import make_recipe
from trusseg.engines.starting_model import starting_model
from trusseg.engines.training_set import TrainingSet

__all__ = ["CascadeTrainer", "EnsembleTrainer", "TrainingSet", "make_recipe", "starting_model"]
