"""Attributes on statements."""

from __future__ import annotations

from difflib import get_close_matches

from okl_py.diagnostics import TranslationError, did_you_mean, warn
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics.context import Context
from okl_py.frontend.syntax import Syntax, is_rule
from okl_py.tree import nodes as n

_ARGUMENTS = {
    "outer": (0, 1), "inner": (0, 1), "tile": (1, 3), "barrier": (0, 1), "nobarrier": (0, 0), "atomic": (0, 0),
    "max_inner_dims": (1, 3), "qualifier": (2, 4), "min_blocks": (1, 1), "simd_length": (1, 1),
    "reduce": (0, 0), "coarsen": (1, 2), "pack": (1, 1),
    "vectorize": (1, 1), "cluster": (1, 3), "swizzle": (1, 1), "raster": (1, 1), "persistent": (0, 0),
}  # fmt: skip


def attribute(context: Context, syntax: Syntax) -> n.Attribute:
    name, keywords = syntax.span.text[1:], []
    arguments: list[n.Expr | n.Attribute] = []
    for argument in syntax.children[1:]:
        if is_rule(argument, "after_gap"):
            if name != "tile":
                raise TranslationError(f"an argument of @{name} is missing between two commas", argument.span)
            arguments.append(n.Attribute(argument.span, ""))  # A half that is left out is an attribute with no name.
            (argument,) = argument.children
        if is_rule(argument, "assignment") and isinstance(key := argument.children[0], Token):
            if (name, key.text) != ("tile", "check"):
                raise TranslationError(f"@{name} has no option '{key.text}'", key)
            keywords.append((key.text, context.expression(argument.children[2])))
        else:
            nested = is_rule(argument, "attribute") and name == "tile" and arguments
            arguments.append(attribute(context, argument) if nested else context.expression(argument))
    least, most = _ARGUMENTS[name]
    if not least <= len(arguments) <= most:
        wanted = str(most) if least == most else f"{least} to {most}"
        raise TranslationError(f"@{name} takes {wanted} argument(s), not {len(arguments)}", syntax.span)
    result = n.Attribute(syntax.span, name, tuple(arguments), tuple(keywords))
    if name == "qualifier":
        word(result, ("inner sizes",))
        return n.Attribute(syntax.span, "max_inner_dims", result.arguments[1:])
    return result


def word(attribute: n.Attribute, choices: tuple[str, ...]) -> str:
    """An attribute's first argument, which must be one of some strings."""
    argument = attribute.arguments[0]
    text = argument.data.decode("utf-8", "replace") if isinstance(argument, n.String) else ""
    if text not in choices:
        listed = ", ".join(f'"{choice}"' for choice in choices)
        raise TranslationError(f"@{attribute.name} takes {listed}{did_you_mean(text, choices)}", argument.span)
    return text


def integers(attribute: n.Attribute, least: int = 1, most: int = 2**31 - 1) -> tuple[int, ...]:
    """An attribute's arguments, which must be constant integers."""
    values = []
    for argument in attribute.arguments:
        if not isinstance(argument, n.Expr) or argument.value is None or not argument.type.is_integer:
            raise TranslationError(f"@{attribute.name} takes integers known when the kernel is built", argument.span)
        if not least <= argument.value <= most:
            allowed = f"from {least} to {most}" if most < 2**31 - 1 else f"of at least {least}"
            raise TranslationError(f"@{attribute.name} takes a value {allowed}, not {argument.value}", argument.span)
        values.append(int(argument.value))
    return tuple(values)


def barrier(attribute: n.Attribute) -> n.Stmt:
    """Two strings name a scope. Any other is only a label."""
    if not attribute.arguments:
        return n.Barrier(attribute.span)
    (argument,) = attribute.arguments
    if not isinstance(argument, n.String):
        raise TranslationError('@barrier takes a string: "warp", "cluster" or any label', argument.span)
    label = argument.data.decode("utf-8", "replace")
    if label != "cluster" and get_close_matches(label.lower(), ["cluster"], cutoff=0.85):
        warn(f"'{label}' is only a label, so this waits for the block alone; did you mean 'cluster'?", argument.span)
    return n.Barrier(attribute.span, label if label in ("warp", "cluster") else "block")
