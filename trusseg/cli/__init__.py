"""The `trusseg` command. Each subcommand imports what it needs when it runs, so that help is instant."""

import argparse
import sys
from collections.abc import Sequence

from trusseg.cli import evaluate, install_server, listen, live, phantom, predict, serve, shape_model, train
from trusseg.cli.flags import FlagNames
from trusseg.cli.startup import share_cores
from trusseg.runtime.errors import InputError, one_line, plain_input_errors
from trusseg.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, or the process's own, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="trusseg",
        description="Prostate segmentation in transrectal ultrasound. Research software, not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"trusseg {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (predict, evaluate, train, listen, live, serve, install_server, shape_model, phantom):
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    options.with_flags = with_flags = FlagNames(commands.choices.values())
    options.is_whole_process = arguments is None
    share_cores()
    try:
        with plain_input_errors():
            return options.run(options)
    except InputError as error:
        for line in with_flags(str(error)).splitlines():
            print(f"error: {line}", file=sys.stderr)
    except OSError as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 1
