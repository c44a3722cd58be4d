"""Where MONAI Label looks for the app's class."""

from trusseg.server.application import TrussegApp

__all__ = ["TrussegApp"]
