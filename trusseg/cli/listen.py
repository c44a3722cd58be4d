"""Be a DICOM node: receive scans, outline them, and send the structure sets on."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from trusseg.cli.options import add_device, add_model, add_output, add_read_options, add_result_options, chosen_options
from trusseg.cli.service import add_demo, as_service, require_extra
from trusseg.cli.startup import import_monai_to_segment

_SETTINGS = ("output", "port", "watch", "wait", "keep_days", "max_disk")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `trusseg listen`. It has all of `predict`'s that can hold for more than one scan."""
    add_output(parser, "DIR", "gets a folder for each series, as from predict, and the received files")
    parser.add_argument("--port", type=int, metavar="N", help="to listen on (default: 11112)")
    parser.add_argument("--ae-title", default="TRUSSEG", metavar="AE", help="this node's name (default: TRUSSEG)")
    parser.add_argument("--send-to", metavar="AE@HOST:PORT", help="the node that gets each result")
    parser.add_argument("--watch", type=Path, metavar="FOLDER", help="also take the series that are exported here")
    parser.add_argument(
        "--wait",
        type=float,
        metavar="SECONDS",
        help="for more files, when a series is not seen to be whole (default: 10)",
    )
    add_demo(parser, "play a scanner and a planning system, with this scan or a phantom, and stop")

    access = parser.add_argument_group("access")
    access.add_argument("--bind", default="127.0.0.1", metavar="ADDRESS", help="to listen on (default: 127.0.0.1)")
    access.add_argument(
        "--allow",
        nargs="+",
        action="extend",
        default=[],
        metavar="[AE@]ADDRESS",
        help="the only callers that are let in; needed with --bind",
    )
    access.add_argument("--tls-cert", type=Path, metavar="PEM", help="this node's certificate: use TLS, in and out")
    access.add_argument("--tls-key", type=Path, metavar="PEM", help="its private key")
    access.add_argument("--tls-ca", type=Path, metavar="PEM", help="the authority that signs the other nodes' ones")

    disk = parser.add_argument_group("received files")
    disk.add_argument("--keep-days", type=float, metavar="N", help="after their result is delivered (default: 7)")
    disk.add_argument("--max-disk", type=float, metavar="GB", help="past this, more are refused (default: 20)")

    add_model(parser)
    add_read_options(parser)
    add_result_options(parser)
    add_device(parser)


def run(options: Namespace) -> int:
    """Serve until stopped."""
    require_extra("listen", "pynetdicom")
    from trusseg.theatre import addresses

    ae_title = addresses.parse_ae_title(options.ae_title)
    access = addresses.Access(options.bind, [addresses.parse_caller(caller) for caller in options.allow])
    send_to = None if options.send_to is None else addresses.parse_destination(options.send_to)
    tls = addresses.load_tls(options.tls_cert, options.tls_key, options.tls_ca)
    import_monai_to_segment(options)

    from trusseg.pipeline.segmenter import Segmenter
    from trusseg.theatre.node import Node, NodeSettings
    from trusseg.theatre.node_demo import demonstrate

    given = {name: getattr(options, name) for name in _SETTINGS if getattr(options, name) is not None}
    settings = NodeSettings(ae_title=ae_title, access=access, send_to=send_to, tls=tls, **given)
    chosen = chosen_options(options)
    pipeline = Segmenter(options.model, device=options.device, refine=options.refine).pipeline
    with as_service(options.with_flags):
        if options.demo:
            demonstrate(pipeline, chosen, options.output, None if options.demo is True else options.demo)
            return 0
        with Node(pipeline, chosen, settings):
            while True:
                time.sleep(3600)
    return 0
