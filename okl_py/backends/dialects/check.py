"""The Check mode: Serial's C++, with the calls that `passes/instrument/` adds and `check.h` defines."""

from __future__ import annotations

from dataclasses import replace
from importlib.resources import files
from typing import ClassVar

from okl_py.backends.c.printing import Printing
from okl_py.backends.dialects.cpu import Serial
from okl_py.plan import Variant
from okl_py.tree import nodes as n
from okl_py.tree.types import Space

_PREFIX = "check_"


class Check(Serial):
    mode = "Check"
    builtins: ClassVar = {
        **Serial.builtins,
        "printf": "okl_printf({all})",
        "check_thread": "{T}({0})",
        "check_iterator": "okl_iterators[{0}] = {1}",
        "check_declare": "okl_check->declare({0}, (const void *) {1})",
        "check_begin_block": "okl_check->begin_block()",
        "check_roll_call": "okl_check->roll_call({all})",
    }

    def __init__(self, arch: str | None = None) -> None:
        super().__init__(arch)
        self.target = replace(self.target, instrumented=True)
        self._iterators = 1

    def header(self, printer: Printing) -> list[str]:
        support = files(__package__).joinpath("check.h").read_text(encoding="utf-8")
        return [f"static long okl_iterators[{self._iterators}];", support, *super().header(printer)]

    def kernel(self, printer: Printing, kernel: Variant) -> None:
        assert kernel.probes is not None
        self._iterators = max(self._iterators, len(kernel.probes["iterators"]))
        super().kernel(printer, kernel)

    def barrier(self, barrier: n.Barrier) -> str:
        flags = (Space.SHARED in barrier.fences, Space.GLOBAL in barrier.fences, barrier.scope == "warp")
        return f"okl_check->barrier({', '.join(str(flag).lower() for flag in flags)});"

    def builtin(self, printer: Printing, call: n.Builtin, arguments: list[str]) -> str:
        if call.name.startswith(_PREFIX) and call.name not in self.builtins:
            return f"okl_{call.name.removeprefix(_PREFIX)}({', '.join(arguments)})"
        return super().builtin(printer, call, arguments)
