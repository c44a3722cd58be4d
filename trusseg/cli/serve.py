"""Start MONAI Label on this machine, for 3D Slicer."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trusseg.cli.options import add_device


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("studies", type=Path, help="a folder of scans; it gets the labels and the fine-tuned models")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="on 127.0.0.1 (default: 8000)")
    parser.add_argument("--model", help="the model to offer first: bcrnn, or the folder of a bundle that you trust")
    add_device(parser)


def run(options: Namespace) -> int:
    from trusseg.server.launch import serve

    serve(options.studies, options.port, options.model, options.device)
    return 0
