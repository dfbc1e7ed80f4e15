"""OKL for Pygments, which finds this by an entry point."""

from __future__ import annotations

from typing import Any, ClassVar

from pygments.lexer import inherit, words
from pygments.lexers.c_cpp import CppLexer
from pygments.token import Keyword, Name

from okl_py.tree.types import PREDECLARED

_OWN: list[Any] = [(r"@\s*[A-Za-z_]\w*", Name.Decorator), (words(PREDECLARED, r"\b", r"\b"), Keyword.Type), inherit]


class OklLexer(CppLexer):  # type: ignore[misc]
    name = "OKL"
    url = "https://libocca.org"
    aliases: ClassVar = ["okl"]
    filenames: ClassVar = ["*.okl"]
    mimetypes: ClassVar = ["text/x-okl"]
    tokens: ClassVar = {"root": [_OWN[0], inherit], "statements": _OWN}

    @staticmethod
    def analyse_text(text: str) -> float:
        return 0.9 if "@kernel" in text else 0
