"""Puts what checker.cpp found into words, from the table that passes/instrument/probes.py made."""

from __future__ import annotations

import math
from enum import Enum
from typing import Any, NamedTuple

from okl_py.diagnostics import Note, Source, Span

_VERBS = ("reads", "writes", "atomically updates", "updates")
"""The verb for each kind of access, in the order of `okl_kind` in check.h."""
_NEAR_NULL_BYTES = 2**36
"""A stray address this near to zero is reported as a null pointer, to which an index was added."""


class Problem(Enum):
    """What the checker can find, in the order of `okl_problem` in check.h."""

    OUTSIDE = 0
    SUBSCRIPT = 1
    STRAY = 2
    MISALIGNED = 3
    READ_ONLY = 4
    UNWRITTEN = 5
    RACE = 6
    SAME_VALUE = 7
    DIVERGENT = 8
    ZERO_DIVISOR = 9
    OVERFLOW = 10
    PAST_AXIS = 11
    ACROSS_ROWS = 12


KINDS = {
    Problem.OUTSIDE: "out of bounds",
    Problem.SUBSCRIPT: "out of bounds",
    Problem.STRAY: "bad pointer",
    Problem.MISALIGNED: "misaligned access",
    Problem.READ_ONLY: "write to const data",
    Problem.UNWRITTEN: "unwritten data",
    Problem.RACE: "race",
    Problem.SAME_VALUE: "race of equal values",
    Problem.DIVERGENT: "divergent barrier",
    Problem.ZERO_DIVISOR: "division by zero",
    Problem.OVERFLOW: "overflow",
    Problem.PAST_AXIS: "past an axis",
    Problem.ACROSS_ROWS: "across rows",
}
"""The words with which the report of each problem starts."""


class Diagnosis(NamedTuple):
    """A finding in words, as `CheckError` and `warn` take it."""

    message: str
    span: Span
    notes: list[Note]


def _span(site: dict[str, Any]) -> Span:
    """The place of a site in the source.

    The source is not at hand if the kernel came from the cache, so each line that the table holds stands in for its
    file.
    """
    span = None
    for file, line, column, text, token in site["trail"]:
        source = Source(file, f"\n{text}")
        source.renumber(0, line, file)
        span = Span(token, source, column, span)
    assert span is not None
    return span


class _ReportedAccess:
    """An access, and the iteration that made it. A race has two."""

    def __init__(self, probes: dict[str, Any], kind: int, sites: int, values: list[int]) -> None:
        caller, self.number = divmod(sites, 2**32)  # In a helper, the upper half is the site of the call.
        self.site = probes["sites"][self.number - 1]
        calls = [probes["sites"][caller - 1]] if caller else []
        slots = [slot for site in (*calls, self.site) for slot in site["iterators"]]
        iterators = ", ".join(f"{probes['iterators'][slot]} = {values[slot]}" for slot in slots)
        self.actor = f"the iteration ({iterators})" if iterators else "the kernel"
        self.verb = _VERBS[kind]
        self.span = _span(self.site)
        self.notes: list[Note] = [(f"within this call of '{call['name']}'", _span(call)) for call in calls]


class Finding:
    """One fault that the checker has found. `fields` are those that `json` in records.h writes."""

    def __init__(self, probes: dict[str, Any], fields: list[Any]) -> None:
        problem, variable, self._offset, self._size, side, other = fields
        self.problem = Problem(problem)
        self._variable = probes["variables"][variable - 1] if variable else {}
        self._side = _ReportedAccess(probes, *side)
        self._other = _ReportedAccess(probes, *other) if other else None
        self.site = self._side.number
        self.is_warning = self.problem in (Problem.SAME_VALUE, Problem.PAST_AXIS, Problem.ACROSS_ROWS)

    def report(self) -> Diagnosis:
        side, other = self._side, self._other
        notes = list(side.notes)
        if other and self.problem is not Problem.DIVERGENT:
            notes += [(f"{other.actor} {other.verb} it here", other.span), *other.notes]
        return Diagnosis(f"{KINDS[self.problem]}: {self._message()}", side.span, notes)

    def _message(self) -> str:
        side, site, other = self._side, self._side.site, self._other
        match self.problem:
            case Problem.SUBSCRIPT | Problem.ACROSS_ROWS:
                where = f" in dimension {site['dimension']}" if site["dimension"] else ""
                array = f"'{site['name']}'" if site["name"] else "an array"
                extent = _elements(site["length"])
                outcome = ", so the element is in another row" if self.is_warning else ""
                return f"{side.actor} indexes {array} with {self._offset}, but it has {extent}{where}{outcome}"
            case Problem.PAST_AXIS:
                where = f"dimension {site['dimension']}, which has {_elements(self._size)} by its @dim"
                return f"{side.actor} indexes '{site['name']}' with {self._offset} in {where}"
            case Problem.STRAY:
                pointer = f"'{site['name']}'" if site["name"] else "a pointer"
                state = "is null" if abs(self._offset) < _NEAR_NULL_BYTES else "points into no argument or variable"
                return f"{side.actor} {side.verb} through {pointer}, which {state}"
            case Problem.DIVERGENT:
                assert other is not None
                return f"{side.actor} reaches this @barrier, but {other.actor} does not"
            case Problem.ZERO_DIVISOR:
                return f"{side.actor} divides an integer by zero"
            case Problem.OVERFLOW:
                return f"{side.actor} divides {self._offset} by -1"
        access, name = f"{side.actor} {side.verb} {self._element()}", self._variable["name"]
        match self.problem:
            case Problem.OUTSIDE:
                return f"{access}, but '{name}' has {self._extent()}"
            case Problem.MISALIGNED:
                return f"{access} as a type that needs a greater alignment"
            case Problem.READ_ONLY:
                return access
            case Problem.UNWRITTEN:
                return f"{access}, which nothing has written yet"
            case Problem.SAME_VALUE:
                return f"{access}, and another iteration writes the same value there"
        return f"{access}, and no barrier orders that with another iteration's access"

    def _element(self) -> str:
        """The element that was accessed, as C would name it."""
        name, shape, size = (self._variable[key] for key in ("name", "shape", "element"))
        index, within = divmod(self._offset, size)
        subscripts: list[int] = []
        for length in reversed(shape[1:]):
            index, subscript = divmod(index, length)
            subscripts.insert(0, subscript)
        text = name + "".join(f"[{each}]" for each in ([index, *subscripts] if shape or index else []))
        return f"byte {within} of {text}" if within else text

    def _extent(self) -> str:
        """The size of the variable that was accessed, in words."""
        rest, size = self._variable["shape"][1:], self._variable["element"]
        rows, odd = divmod(self._size, size * math.prod(rest))
        if odd or 0 <= self._offset < self._size:  # It is accessed as another type.
            return f"{self._size} bytes"
        return f"{' x '.join(map(str, (rows, *rest)))} elements" if rest else _elements(rows)


def _elements(count: int) -> str:
    return "1 element" if count == 1 else f"{count} elements"
