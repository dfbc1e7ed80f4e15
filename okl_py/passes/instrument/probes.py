"""What an instrumented kernel's numbers stand for, as plain data that the cache can store."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from okl_py.diagnostics import Span
from okl_py.tree import nodes as n
from okl_py.tree.types import Array, Space, Type


class Probes:
    """Numbers the places in the source and the variables that probes refer to.

    Both count from one, so that zero can mean none. The Check mode's findings.py reads the table.
    """

    def __init__(self, granule: int, has_warp_barriers: bool) -> None:
        self._sites: list[dict[str, Any]] = []
        self._variables: list[dict[str, Any]] = []
        self._iterators: list[str] = []
        self._numbers: dict[Hashable, int] = {}
        self._slots: dict[n.Symbol, int] = {}
        self.table = {
            "granule": granule,
            "has_warp_barriers": has_warp_barriers,
            "sites": self._sites,
            "variables": self._variables,
            "iterators": self._iterators,
        }

    def site(self, span: Span, iterators: Sequence[n.Symbol], **details: Any) -> int:
        """A new number for a place in the source, which is stored with the iterators of the loops around it."""
        trail = [
            [*each.source.position(each.offset), each.source.line_at(each.offset), each.text] for each in span.trail()
        ]
        self._sites.append({"trail": trail, "iterators": [self.slot(symbol) for symbol in iterators], **details})
        return len(self._sites)

    def variable(self, key: Hashable, name: str, type: Type, space: Space, written: bool = True) -> int:
        """The number of an object in memory. The same `key` always gets the same number."""
        if key not in self._numbers:
            shape = []
            while isinstance(type, Array):
                shape.append(type.length)
                type = type.element
            self._variables.append(
                {"name": name, "space": space.value, "shape": shape, "element": type.size or 1, "written": written}
            )
            self._numbers[key] = len(self._variables)
        return self._numbers[key]

    def symbol(self, symbol: n.Symbol) -> int:
        """The number of a `@shared` or private variable."""
        space = Space.SHARED if symbol.storage is n.Storage.SHARED else Space.PRIVATE
        return self.variable(symbol, symbol.name, symbol.type, space)

    def slot(self, iterator: n.Symbol) -> int:
        """Where the kernel keeps the present value of a loop's iterator."""
        if iterator not in self._slots:
            self._slots[iterator] = len(self._iterators)
            self._iterators.append(iterator.name)
        return self._slots[iterator]
