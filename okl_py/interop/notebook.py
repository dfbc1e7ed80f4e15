"""The `%%okl` cell magic of IPython."""

from __future__ import annotations

import argparse
from typing import Any, NoReturn

from okl_py import system
from okl_py.config.options import split_define
from okl_py.config.properties import flatten
from okl_py.runtime.default import get_device
from okl_py.runtime.device import Device


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from IPython.core.error import UsageError

        raise UsageError(f"{message}\n{self.format_usage().strip()}")


def _parser() -> _Parser:
    parser = _Parser(prog="%%okl", description="Build the cell's kernels, and give each a variable.", add_help=False)
    add = parser.add_argument
    add("module", nargs="?", metavar="NAME", help="a variable for the whole module, instead")
    add("-d", "--device", metavar="VARIABLE", help="the one that holds the device (default: okl_py.get_device())")
    add("-D", "--define", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add("-k", "--kernel-props", metavar="PROPS", help="build properties: a variable, or relaxed JSON")
    return parser


def register(shell: Any) -> None:
    parser = _parser()

    def okl(line: str, cell: str) -> None:
        try:
            options, variables = parser.parse_args(system.split_words(line)), shell.user_ns
        except ValueError as error:
            parser.error(str(error))
        device = variables.get(options.device) if options.device else get_device()
        if not isinstance(device, Device):
            parser.error(f"'{options.device}' is not a variable that holds a Device")
        if options.module and not options.module.isidentifier():
            parser.error(f"'{options.module}' is not the name of a variable")
        props = flatten(variables.get(options.kernel_props, options.kernel_props))
        props |= {f"defines/{name}": value for name, value in map(split_define, options.define)}
        module = device.build_module_from_string(f"\n{cell}", props, filename="<cell>")  # Its first line is the magic.
        shell.push({options.module: module} if options.module else {name: module[name] for name in module})

    okl.__doc__ = parser.format_help()
    shell.register_magic_function(okl, "cell")
