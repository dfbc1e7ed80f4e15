"""The `okl` command. It exits with 1 on a fault in the input, and with 2 on a wrong call."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from okl_py import system
from okl_py.cli.parser import make_parser
from okl_py.diagnostics import OklError, OklWarning


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A code page such as Windows's has only some of a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = make_parser().parse_args(arguments)
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and system.terminal_has_colours()
    options.colour = colour

    def show(message: Warning | str, *_: object, **__: object) -> None:
        print(message.render(colour) if isinstance(message, OklWarning) else message, file=sys.stderr)

    module, _, function = options.handler.partition(".")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            getattr(import_module(f"{__name__}.{module}"), function)(options)
        sys.stdout.flush()
    except OklError as error:
        print(error.render(colour), file=sys.stderr)
        return 1
    except OSError as error:
        if not system.is_closed_pipe(error):  # As in `okl translate ... | head`.
            print(OklError(str(error)).render(colour), file=sys.stderr)
            return 1
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0
