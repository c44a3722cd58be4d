"""The networks. Bundle configs name the classes exported here."""

from trusseg.networks.bcrnn import BoundaryCompletion
from trusseg.networks.ensemble import CustomEnsemble, Ensemble, load_weights
from trusseg.networks.inferer import AxialInferer
from trusseg.networks.multiscale import MultiScaleNet

__all__ = ["AxialInferer", "BoundaryCompletion", "CustomEnsemble", "Ensemble", "MultiScaleNet", "load_weights"]
