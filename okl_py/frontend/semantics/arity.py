"""The number of arguments in a call."""

from __future__ import annotations

from okl_py.diagnostics import Span, TranslationError


def check_arity(callee: Span, wanted: int, given: int) -> None:
    if wanted != given:
        raise TranslationError(f"'{callee.text}' takes {wanted} argument(s), not {given}", callee)
