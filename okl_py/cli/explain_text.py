"""Lays out what `okl explain` knows of a nest for a reader. All of it comes from the object that `--json` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

Nest = dict[str, Any]
Row = tuple[str, str]
"""A label and its text."""

_LINE_COLUMNS = 110
_LABEL_COLUMNS = 15
_DEFAULT_SCHEDULE = {"cluster": [1, 1, 1], "swizzle": 1, "raster": "auto", "persistent": False}


def text(nest: Nest, has_threads: bool, verbose: bool) -> str:
    """A section with nothing to say is left out."""
    declined = [each for each in nest["optimizations"] if not each["applied"]]
    shown = declined if verbose else [each for each in declined if each["step"] in nest["requested"]]
    sections = {
        f"{nest['symbol']} ({nest['position']})": _table(_launch(nest, has_threads, verbose)),
        "What was done": _table(_done(nest)),
        "What was measured": _table(map(_verdict, nest["measured"])),
        "Advice": [line for advice in nest["advice"] for line in _advice(advice)],
        "What was not done, and why": _table((each["step"], _sentence(each["reason"])) for each in shown),
    }
    return "\n".join(line for heading, lines in sections.items() if lines for line in (heading, *lines))


def _launch(nest: Nest, has_threads: bool, verbose: bool) -> Iterator[Row]:
    yield "grid", _sizes(nest["grid"])
    yield "block", _sizes(nest["block"])
    yield "qualifier", nest["qualifier"] or ("none" if has_threads else "none, since a CPU needs none")
    if has_threads and not any(advice["kind"] == "missing_bound" for advice in nest["advice"]):
        yield "why", _sentence(nest["reason"])
    if nest["shared_bytes"]:
        yield "shared", f"{nest['shared_bytes']:,} bytes"
    if nest["schedule"] != _DEFAULT_SCHEDULE:
        yield "schedule", _schedule(nest["schedule"])
    if used := nest.get("resources"):
        yield used["arch"], _resources(used)
        if nest["qualifier"] and (verbose or nest["resources_without_qualifier"] != used):
            yield "unqualified", _resources(nest["resources_without_qualifier"])


def _done(nest: Nest) -> Iterator[Row]:
    for barrier in nest["barriers"]:
        yield "barrier", f"{barrier['position']}: {barrier['reason']}."
    applied = [each for each in nest["optimizations"] if each["applied"]]
    for each in applied:
        yield each["step"], _sentence(each["reason"])
    for variant in nest["alternatives"]:
        used = f"; {_resources(variant['resources'])}" if "resources" in variant else ""
        yield "variant", ", ".join(filter(None, (variant["symbol"], variant["qualifier"]))) + used
    if nest["holds_contest"]:
        is_chosen = any(each["step"] == "model" for each in applied)
        untimed = "That variant is the choice without timing, as in okl translate. " if is_chosen else ""
        pending = "" if nest["measured"] else " No result is stored for this machine yet."
        yield "contest", f"{untimed}A program's large launches time several variants, and keep the fastest.{pending}"


def _verdict(verdict: dict[str, Any]) -> Row:
    fewest, most = verdict["tiles"]
    launches = f"On {verdict['device']}, in launches of {fewest:,} to {most:,} tiles,"
    if not verdict["about"] or verdict["gain"] is None:
        return "no gain", f"{launches} no variant beat the nest as written."
    won = f"{verdict['variant']} had {verdict['gain']:.2f} times the speed of the nest as written"
    return f"{verdict['gain']:.2f} times", f"{launches} {won}. In it, {verdict['about']}."


def _advice(advice: dict[str, Any]) -> list[str]:
    return [*_wrapped(f"{advice['position']}: {advice['problem']}", "  ", 4), *_wrapped(advice["remedy"], " " * 4, 4)]


def _sizes(sizes: list[str]) -> str:
    while len(sizes) > 1 and sizes[-1] == "1":
        sizes = sizes[:-1]
    return " x ".join(f"({size})" if " " in size and len(sizes) > 1 else size for size in sizes)


def _schedule(schedule: dict[str, Any]) -> str:
    parts = ["persistent blocks" if schedule["persistent"] else "one block for each tile"]
    if schedule.get("grouped"):
        parts = ["one block for each group of tiles"]
    if schedule["cluster"] != [1, 1, 1]:
        parts.append(f"clusters of {_sizes(list(map(str, schedule['cluster'])))}")
    if schedule["swizzle"] > 1:
        parts.append(f"bands of up to {schedule['swizzle']}")
    if schedule["swizzle"] > 1 or schedule["raster"] != "auto":
        parts.append(f"walking along {'the shorter side' if schedule['raster'] == 'auto' else schedule['raster']}")
    return ", ".join(parts)


def _resources(used: dict[str, Any]) -> str:
    text = f"{used['registers']} registers, {used['spill_bytes']:,} bytes spilled"
    if used["occupancy"] == 0 or used["occupancy"] is None:
        return f"{text}; {'cannot launch: ' if used['occupancy'] == 0 else ''}at most {used['max_threads']} threads fit"
    return f"{text}, {used['occupancy']:.0%} occupancy"


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def _table(rows: Iterable[Row]) -> list[str]:
    labelled = (_wrapped(text, f"  {label} ".ljust(_LABEL_COLUMNS), _LABEL_COLUMNS) for label, text in rows)
    return [line for lines in labelled for line in lines]


def _wrapped(text: str, start: str, indent_columns: int) -> list[str]:
    return textwrap.wrap(
        text,
        _LINE_COLUMNS,
        initial_indent=start,
        subsequent_indent=" " * indent_columns,
        break_long_words=False,
        break_on_hyphens=False,
    )
