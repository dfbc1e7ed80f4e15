"""A launch plan in words and plain data, for `okl explain` and `kernel.info`."""

from __future__ import annotations

from typing import Any

from okl_py.backends.c.dialect import Dialect
from okl_py.backends.c.expressions import POSTFIX
from okl_py.backends.c.printer import Printer
from okl_py.plan import CompiledKernel, Nest, Remark, Variant
from okl_py.tree import nodes as n
from okl_py.tree import walk
from okl_py.tree.types import LONG


class _Expressions(Printer):
    """Prints as the user would write: their names, and none of the widening that the launcher needs."""

    def name_of(self, symbol: n.Symbol) -> str:
        return symbol.name

    def helper(self, function: n.Function) -> str:
        return function.name

    def _builtin(self, call: n.Builtin) -> tuple[str, int]:
        return f"{'fma' if call.name == 'multiply_add' else call.name}({self.listed(call.arguments)})", POSTFIX

    def plain(self, expr: n.Expr) -> str:
        def narrowed(node: n.Node) -> n.Node | None:
            if isinstance(node, n.Cast) and node.type is LONG and node.operand.type.is_integer:
                return walk.rewrite(node.operand, narrowed)
            return n.Literal(node.span, node.type, node.value, str(node.value)) if isinstance(node, n.Literal) else None

        return self.text(walk.rewrite(expr, narrowed))


def report(kernel: CompiledKernel, dialect: Dialect) -> list[dict[str, Any]]:
    return [_nest(nest, dialect) for nest in kernel.nests]


def _nest(nest: Nest, dialect: Dialect) -> dict[str, Any]:
    device_kernel, remarks = nest.variants[0], {remark.step: remark for remark in nest.remarks}
    plan, symbol, vectorized = device_kernel.plan, device_kernel.symbol, remarks["vectorize"]
    expressions, schedule = _Expressions(dialect, n.Program()), plan.schedule
    barriers = {(s.span, s.reason): s for s in walk.statements(device_kernel.body) if isinstance(s, n.Barrier)}
    return {
        "kernel": plan.kernel,
        "nest": plan.index,
        "symbol": plan.symbol,
        "position": str(plan.span.position),
        "grid": [expressions.plain(plan.definition(tiles)) for tiles in plan.tiles],
        "block": [expressions.plain(plan.definition(extent)) for extent in plan.extents],
        "constant_block": plan.block and list(plan.block),
        "bound": plan.bound and list(plan.bound),
        "qualifier": dialect.qualifier(plan) or None,
        "reason": f"one thread runs each block, since {plan.one_thread}" if plan.one_thread else plan.reason,
        "shared_bytes": plan.shared_bytes,
        "barriers": [
            {"position": str(b.span.position), "reason": b.reason or "written in the source"} for b in barriers.values()
        ],
        "schedule": {
            "cluster": list(schedule.cluster),
            "swizzle": schedule.swizzle,
            "raster": schedule.raster,
            "persistent": schedule.persistent,
            **({"grouped": True} if plan.groups else {}),
        },
        "vectorized": vectorized.reason if vectorized.applied else f"no, because {vectorized.reason}",
        "unrolled": [str(span.position) for span in remarks["unroll"].places],
        "optimizations": [_optimization(remark) for remark in nest.remarks],
        "alternatives": [alternative(variant, dialect) for variant in nest.variants[1:]],
        "contenders": [{"symbol": symbol, "properties": dict(nest.contest.properties)}] if nest.contest else [],
    }


def alternative(variant: Variant, dialect: Dialect) -> dict[str, Any]:
    return {
        "symbol": variant.symbol,
        "about": variant.about,
        "constant_block": variant.plan.block and list(variant.plan.block),
        "qualifier": dialect.qualifier(variant.plan) or None,
        "shared_bytes": variant.plan.shared_bytes,
    }


def _optimization(remark: Remark) -> dict[str, Any]:
    places = ", ".join(dict.fromkeys(str(span.position) for span in remark.places))
    return {
        "step": remark.step,
        "applied": remark.applied,
        "reason": f"{remark.reason}: {places}" if places else remark.reason,
    }
