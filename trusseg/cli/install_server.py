"""Install MONAI Label, which `trusseg serve` needs, into this environment with pip."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It has none."""


def run(options: Namespace) -> int:
    from trusseg.server.install import install

    install()
    print("MONAI Label is installed. Start it with: trusseg serve STUDIES")
    return 0
