"""Turns `for` loops with `@outer`, `@inner` or `@tile` into parallel loops. tile_loops.py splits the last kind."""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import TranslationError
from okl_py.passes.compilation import Compilation
from okl_py.passes.normalize import loop_headers, tile_loops
from okl_py.plan import CompiledKernel
from okl_py.tree import nodes as n
from okl_py.tree import walk

_KINDS = ("outer", "inner", "tile")


def find_parallel_loops(compilation: Compilation, kernel: CompiledKernel) -> CompiledKernel:
    return replace(kernel, host=replace(kernel.host, body=with_parallel_loops(kernel.host.body or ())))


def with_parallel_loops(body: n.Body) -> n.Body:
    return walk.map_statements(body, lambda s: (_convert(s) if isinstance(s, n.Loop) and s.attributes else s,))


def _convert(loop: n.Loop) -> n.Stmt:
    kinds = [attribute for attribute in loop.attributes if attribute.name in _KINDS]
    others = tuple(attribute for attribute in loop.attributes if attribute.name not in _KINDS)
    if not kinds:
        raise TranslationError(f"@{others[0].name} applies to an @outer or @inner loop", others[0].span)
    if len(kinds) > 1:
        raise TranslationError(f"a loop cannot be both @{kinds[0].name} and @{kinds[1].name}", kinds[1].span)
    for statement in walk.jumps_out(loop.body, n.Break):
        message = f"break cannot leave an @{kinds[0].name} loop, whose iterations have no order; use continue"
        raise TranslationError(message, statement.span)
    if kinds[0].name == "tile":
        return tile_loops.split(loop_headers.read(loop, n.Level.OUTER, None, loop.body), kinds[0], others)
    return replace(loop_headers.read(loop, *tile_loops.role_of(kinds[0]), loop.body), attributes=others)
