"""Makes a nest round as its launcher does, if the launcher needs one of its multiply-adds to size it.

    for (int b = 0; b < 2; ++b; @outer) {
      const int count = x * 10 - 1 > 0 ? 8 : 4;
      for (int t = 0; t < count; ++t; @inner) work;
    }

Here the host works out `count` too. It cannot know whether the backend's compiler will find an instruction for the
multiply-add, and another rounding would give it another block. So both sides call `fma`, which always rounds once.

All the nest's multiply-adds do, since one in the plan may stand for several equal ones in the nest.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

from okl_py.passes.compilation import Site
from okl_py.plan import Nest
from okl_py.tree import helpers, walk
from okl_py.tree import nodes as n


def round_as_the_host(site: Site) -> Nest:
    if not (site.target.may_lack_fma and any(map(_is_multiply_add, walk.walk_with_helpers(*site.plan.setup)))):
        return site.nest
    exact = helpers.changing_everywhere(lambda node: replace(node, name="fma") if _is_multiply_add(node) else node)
    plan = replace(site.plan, setup=walk.rewrite_body(site.plan.setup, exact))
    variant = replace(site.variant, plan=plan, body=walk.rewrite_body(site.variant.body, exact))
    return replace(site.nest, variants=(variant,), written=variant.loop)


def _is_multiply_add(node: n.Node) -> TypeGuard[n.Builtin]:
    return isinstance(node, n.Builtin) and node.name == "multiply_add"
