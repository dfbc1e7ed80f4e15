"""`okl derive`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from okl_py.cli.parser import properties
from okl_py.cli.translate import read_source, source_file, write_output
from okl_py.config.options import Options
from okl_py.diagnostics import OklError
from okl_py.translation.deriving import derive_kernel


def run(options: argparse.Namespace) -> None:
    props = properties(options)
    name = source_file(options.file, options.mode, props)
    wrt = options.wrt and [each.strip() for listed in options.wrt for each in listed.split(",")]
    parsed = Options.parse(props, options.mode)
    derived, inputs = derive_kernel(
        read_source(name), options.kernel, options.mode, parsed, tangent=options.tangent, wrt=wrt
    )
    data = derived.text.encode("utf-8", "surrogateescape")
    if options.output in (None, "-"):
        sys.stdout.buffer.write(data)
        return
    path = Path(options.output)
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in (name, *inputs)):
        raise OklError(f"the output '{path}' is one of the inputs")
    write_output(path, data)
