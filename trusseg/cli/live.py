"""Outline live frames from an OpenIGTLink server, such as PLUS or 3D Slicer."""

import time
from argparse import ArgumentParser, Namespace

from trusseg.cli.options import add_device, add_model, add_output, add_result_options, chosen_options
from trusseg.cli.service import add_demo, as_service, require_extra
from trusseg.cli.startup import import_monai_to_segment
from trusseg.runtime.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `trusseg live`."""
    parser.add_argument("--connect", metavar="HOST:PORT", help="the server that sends the frames, and gets the masks")
    parser.add_argument("--send-to", metavar="HOST:PORT", help="another server, which gets the masks instead")
    parser.add_argument("--image", metavar="NAME", help="the stream of frames (default: the first that is seen)")
    parser.add_argument(
        "--rest", type=float, default=2, metavar="SECONDS", help="of the probe, which ends a sweep (default: 2)"
    )
    add_output(parser, "DIR", "gets a folder for each sweep, as from predict", required=False)
    add_demo(parser, "replay this scan or a phantom as tracked frames, and stop")
    add_model(parser)
    parser.add_argument("--spacing", nargs=2, type=float, metavar="MM", help="X Y: replaces the frames' pixel size")
    parser.add_argument("--orientation", metavar="AXES", help="where a sweep's columns and rows point, as in LPS")
    add_result_options(parser)
    add_device(parser)


def run(options: Namespace) -> int:
    """Outline frames until stopped."""
    if (options.connect is None) == (options.demo is None):
        raise InputError("give either `connect` HOST:PORT or `demo`")
    require_extra("live", "pyigtl")
    from trusseg.theatre.addresses import parse_address

    connect, send_to = (None if text is None else parse_address(text) for text in (options.connect, options.send_to))
    import_monai_to_segment(options)

    from trusseg.pipeline.segmenter import Segmenter
    from trusseg.theatre.live import LiveClient, LiveSettings
    from trusseg.theatre.live_demo import demonstrate

    chosen = chosen_options(options)
    pipeline = Segmenter(options.model, device=options.device, refine=options.refine).pipeline
    with as_service(options.with_flags):
        if connect is None:
            demonstrate(pipeline, chosen, None if options.demo is True else options.demo, options.output)
            return 0
        settings = LiveSettings(
            connect=connect, send_to=send_to, image=options.image, rest=options.rest, output=options.output
        )
        with LiveClient(pipeline, chosen, settings):
            while True:
                time.sleep(3600)
    return 0
