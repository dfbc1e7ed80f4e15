"""The LALR tables that Lark builds from the grammar, as plain data.

They are cached on disk, so that an ordinary run does not import Lark at all.
"""

from __future__ import annotations

import json
import zlib
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from okl_py.frontend.once import once
from okl_py.storage import cache_folder, find_or_make, mark_used, write_atomically

FORMAT_VERSION = 1
START_RULES = ["unit", "expression"]
END = "$END"


class Rule(NamedTuple):
    origin: str
    length: int
    name: str
    """The name of the node to build. It is empty if the children are to be spliced into the parent."""
    kept: list[int] | None
    """The position of each child, or -1 for an absent option. None if the one child stands for the rule."""
    plain: bool = False
    """Whether the children are just the rule's symbols, with none left out, absent or spliced in."""


class Tables(NamedTuple):
    states: list[dict[str, int]]
    """For each symbol: the state to shift to or go to, or the complement of the rule to reduce by."""
    rules: list[Rule]
    entries: dict[str, list[int]]
    """The first and the last state of each start rule."""


def grammar_text() -> str:
    return Path(__file__).with_name("okl.lark").read_text(encoding="utf-8")


@once
def load() -> Tables:
    """Lark numbers the states differently in each build, so all threads must use the tables of one."""
    grammar = grammar_text()
    folder = cache_folder(f"grammar-v{FORMAT_VERSION}")
    if folder is None:
        return build(grammar)
    key = f"{grammar}{Rule._fields}".encode()
    path = folder / f"{len(key)}-{zlib.crc32(key):08x}.json"
    return find_or_make(path.name, partial(_read, path), partial(_build_and_store, grammar, path))


def _read(path: Path) -> Tables | None:
    with suppress(OSError, ValueError):
        checksum, _, data = path.read_bytes().partition(b"\n")
        if int(checksum) == zlib.crc32(data):
            states, rules, entries = json.loads(data)
            mark_used(path)
            return Tables(states, [Rule(*rule) for rule in rules], entries)
    return None


def _build_and_store(grammar: str, path: Path) -> Tables:
    tables = build(grammar)
    data = json.dumps(tables, separators=(",", ":")).encode()
    with suppress(OSError):
        write_atomically(path, b"%d\n%s" % (zlib.crc32(data), data))
    return tables


@cache
def goto(state: int, origin: str, lookahead: str | None) -> int:
    """The state after `origin`, and after every rule that would then only pass it up, as from a name to a sum."""
    states, rules, _ = load()
    while (action := states[states[state][origin]].get(lookahead or "", 0)) < 0 and rules[~action].kept is None:
        origin = rules[~action].origin
    return states[state][origin]


def build(grammar: str) -> Tables:
    from lark import Lark
    from lark.parsers.lalr_analysis import Shift

    lark = Lark(grammar, parser="lalr", lexer="basic", start=START_RULES)
    table: Any = lark.parse_interactive(start=START_RULES[0]).parser_state.parse_conf.parse_table
    spellings = {terminal.name: terminal.pattern.value for terminal in lark.terminals}
    numbers = {rule: number for number, rule in enumerate(lark.rules)}
    states = [
        {
            f"'{spellings[symbol]}'" if symbol in spellings else str(symbol): to if action is Shift else ~numbers[to]
            for symbol, (action, to) in table.states[state].items()
        }
        for state in range(len(table.states))
    ]
    entries = {start: [table.start_states[start], table.end_states[start]] for start in START_RULES}
    return Tables(states, [_shape(rule) for rule in lark.rules], entries)


def _shape(rule: Any) -> Rule:
    """Follow Lark's conventions for `_rule`, `?rule`, `!rule`, `[option]` and `-> alias`."""
    origin = str(rule.origin.name)
    symbols = iter(enumerate(rule.expansion))
    kept = []
    for absent in rule.options.empty_indices or [False] * len(rule.expansion):
        if absent:
            kept.append(-1)
            continue
        position, symbol = next(symbols)
        if rule.options.keep_all_tokens or not (symbol.is_term and symbol.filter_out):
            kept.append(position)
    inline = origin.startswith("_") or (rule.options.expand1 and not rule.alias and len(kept) == 1)
    if inline and len(rule.expansion) == len(kept) == 1:
        return Rule(origin, 1, "", None)
    plain = kept == list(range(len(rule.expansion))) and not any(
        symbol.name.startswith("_") and not symbol.is_term for symbol in rule.expansion
    )
    return Rule(origin, len(rule.expansion), "" if inline else str(rule.alias or origin), kept, plain)
