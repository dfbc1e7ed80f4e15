"""A stand-in takes the place of one launch. Its own host code, which gets that launch's arguments, makes others."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from textwrap import indent
from typing import Any

from okl_py.loadable import Entry, Launcher
from okl_py.runtime.drivers import pasting
from okl_py.runtime.drivers.launching import HeldLaunch, InlineRun, LoadedKernel, OpenChoice, Shape, TimedLaunch


class StandIn(LoadedKernel):
    """A specialised nest, or a contender. `entry` describes the launch that it replaces."""

    def __init__(self, entry: Entry, launcher: Launcher, functions: Mapping[str, LoadedKernel]) -> None:
        super().__init__(entry, next(iter(functions.values())).capabilities)
        self._launcher, self.functions = launcher, functions
        names: dict[str, Any] = {"resident": lambda symbol, threads: functions[symbol].resident(threads)}
        exec(pasting.compiled(launcher.source, f"<launcher of {entry.symbol}>"), names)
        self._names, self._host_code = names, names[launcher.name]
        self.run = self._run

    def with_functions(self, functions: Mapping[str, LoadedKernel]) -> StandIn:
        """The same host code, which launches other kernels for its symbols."""
        return StandIn(self.entry, self._launcher, functions)

    def launches(self, arguments: Sequence[Any]) -> Iterator[HeldLaunch]:
        for symbol, grid, block, values in self._host_code(*arguments):
            yield self.functions[symbol], grid, block, values

    def _run(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> None:
        if block not in self.accepted:
            self.check(block)
        for symbol, own_grid, own_block, values in self._host_code(*arguments):
            self.functions[symbol].run(own_grid, own_block, values)

    def check_code(self, block: Shape) -> None:
        for function in self.functions.values():
            x, y, z = function.entry.block or block
            function.check((x, y, z))

    def inline_run(self) -> InlineRun | None:
        """The stand-in's own host code, with the driver's statements pasted into it."""
        if self._launcher.inline is None:
            return None
        objects: dict[str, Any] = {}
        runs = {symbol: function.run for symbol, function in self.functions.items()}
        body = pasting.pasted(self._launcher.inline, self.functions, runs, objects)
        escaped = body.replace("{", "{{").replace("}", "}}")
        fields = re.sub(rf"\b({'|'.join(objects)})\b", r"{\1}", escaped)
        return f"({pasting.listed(self._launcher.parameters)}) = {{arguments}}\n{fields}", objects

    def make_quick(self) -> None:
        """Generate a `run` that has the launches pasted into it. That takes longer than many launches do."""
        if self.run == self._run and (inline := self.inline_run()):
            template, objects = inline
            body = template.format(arguments="arguments", **{name: name for name in objects})
            names = self._names | objects
            exec(pasting.compiled(f"def run(grid, block, arguments):\n{indent(body, '    ')}", "<okl stand-in>"), names)
            self.run = names["run"]

    def timed_launches(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> list[TimedLaunch]:
        return [timed for each in self.launches(arguments) for timed in each[0].timed_launches(*each[1:])]

    def prepared(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Callable[[], bytes | None]:
        launches = [each[0].prepared(*each[1:]) for each in self.launches(arguments)]
        if len(launches) == 1:
            return launches[0]
        return lambda: next(filter(None, (launch() for launch in launches)), None)

    def device_launches(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Iterator[HeldLaunch]:
        for each in self.launches(arguments):
            yield from each[0].device_launches(*each[1:])

    def open_choices(self, grid: Shape, block: Shape, arguments: Sequence[Any]) -> Iterator[OpenChoice]:
        for each in self.launches(arguments):
            yield from each[0].open_choices(*each[1:])
