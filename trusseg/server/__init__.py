"""The MONAI Label app, for 3D Slicer."""

from pathlib import Path

APP = Path(__file__).parent / "app"  # For `monailabel start_server --app`.
