"""Rewrites helpers. A pass changes no function, so it gives each call a copy of the one that it calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from okl_py.tree import nodes as n
from okl_py.tree import walk

Copies = dict[n.Function, n.Function]
"""What one rewrite has made of each helper so far. Calls that share this also share one printed copy."""


def rewritten(
    function: n.Function,
    copies: Copies,
    rewrite: Callable[[n.Body], n.Body],
    parameters: tuple[n.Symbol, ...] | None = None,
) -> n.Function:
    """A helper with its body rewritten, and perhaps with other parameters. It is the helper itself if nothing changes.

    The copy is in `copies` before its body is rewritten, so that a helper may call itself.
    """
    if function not in copies:
        copy = copies[function] = replace(function, parameters=parameters or function.parameters)
        copy.body = function.body and rewrite(function.body)
        if (copy.parameters, copy.body) == (function.parameters, function.body):
            copies[function] = function
    return copies[function]


def calling(call: n.Call, function: n.Function) -> n.Call:
    """A call of another function with the same arguments, or the very same call if the function is no other."""
    return call if function is call.function else replace(call, function=function)


def changing_everywhere(change: Callable[[n.Node], n.Node]) -> Callable[[n.Node], n.Node]:
    """A replacement for `walk.rewrite` that works from the leaves up, and inside the helpers that are called too.

    `change` gets each node that is not a call, once that node's children have been changed.
    """
    copies: Copies = {}

    def visit(node: n.Node) -> n.Node:
        node = walk.map_children(node, visit)
        if isinstance(node, n.Call):
            return calling(node, rewritten(node.function, copies, lambda body: walk.rewrite_body(body, visit)))
        return change(node)

    return visit
