"""What the commands that stay on share: their extra, their log, and how they are stopped."""

import logging
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from trusseg.runtime.errors import InputError


def add_demo(parser: ArgumentParser, description: str) -> None:
    """--demo, whose value is None without the flag, True without a file, and else the file."""
    parser.add_argument("--demo", nargs="?", const=True, type=Path, metavar="SCAN", help=description)


def require_extra(extra: str, module: str) -> None:
    """Refuse to start without the library that an extra installs."""
    if find_spec(module) is None:
        raise InputError(f"trusseg {extra} needs {module}, from the extra '{extra}'; run: pip install {module}")


class _Formatter(logging.Formatter):
    def __init__(self, with_flags: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self.with_flags = with_flags

    def format(self, record: logging.LogRecord) -> str:
        return self.with_flags(super().format(record))


@contextmanager
def as_service(with_flags: Callable[[str], str]) -> Iterator[None]:
    """Log to the error output. Ctrl-C and SIGTERM end the block, and are no failure."""
    log, handler = logging.getLogger("trusseg.theatre"), logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(with_flags))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
        log.removeHandler(handler)
