"""Properties as users write them: nested dictionaries, slashed keys, or OCCA's relaxed JSON."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from okl_py.diagnostics import Source, Span, TranslationError

Properties = Mapping[str, Any] | str | None

_TOKEN = re.compile(r"""(?:\s|//[^\n]*)*("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s{}\[\]:,"']+|.|\Z)""", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_NUMBER = re.compile(r"[-+]?\.?\d[\w.+-]*")
_PADDED_DEFINE = re.compile(r"(\bdefines/)\s*(.*\S)\s*")
_DEEPEST = 50
_C_TYPES = {
    "bool": "bool", "int8": "signed char", "uint8": "unsigned char", "int16": "short", "uint16": "unsigned short",
    "int32": "int", "uint32": "unsigned", "int64": "long", "uint64": "unsigned long",
    "float16": "_Float16", "bfloat16": "__bf16", "float32": "float", "float64": "double",
    "complex64": "float _Complex", "complex128": "double _Complex",
}  # fmt: skip


def flatten(properties: Properties) -> dict[str, Any]:
    """One flat dictionary with keys such as `okl/include_paths` and `defines/N`, whose `N` has no space around it."""
    if isinstance(properties, str):
        properties = _RelaxedJson(properties).document()
    if not isinstance(properties, Mapping | None):
        raise TranslationError(f"properties are a dict or JSON text, not {type(properties).__name__}")
    flat = {}
    for key, value in (properties or {}).items():
        if isinstance(value, Mapping):
            flat.update({f"{key}/{inner}": leaf for inner, leaf in flatten(value).items()})
        else:
            flat[str(key)] = value
    return {
        _PADDED_DEFINE.sub(lambda match: match[1] + match[2], key): c_type(key, value) if "defines/" in key else value
        for key, value in flat.items()
    }


def c_type(key: str, value: Any) -> Any:
    """The value of a define, with C's name in place of a dtype of NumPy or of a class that stands for one."""
    numpy = sys.modules.get("numpy")  # With no import, there are no dtypes.
    if numpy is None or not isinstance(value, type | numpy.dtype):
        return value
    try:
        dtype = numpy.dtype(value)
        return _C_TYPES[dtype.name if dtype.isnative else ""]
    except (KeyError, TypeError):
        raise TranslationError(f"the property '{key}' is {value!r}, for which C has no type") from None


def section(flat: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The properties under `name/`, without that prefix."""
    return {key[len(name) + 1 :]: value for key, value in flat.items() if key.startswith(f"{name}/")}


class _RelaxedJson:
    """JSON with bare keys, single quotes, trailing commas, comments and optional outer braces."""

    def __init__(self, text: str) -> None:
        source = Source("<properties>", text)
        self._tokens = [Span(match[1], source, match.start(1)) for match in _TOKEN.finditer(source.text)]
        self._at = 0

    def document(self) -> dict[str, Any]:
        members = self._members("}" if self._accept("{") else "", 0)
        self._expect("")
        return members

    def _accept(self, text: str) -> bool:
        found = self._tokens[self._at].text == text
        self._at += found and bool(text)
        return found

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            wanted = f"'{text}'" if text else "the end"
            raise TranslationError(f"expected {wanted} in the properties", self._tokens[self._at])

    def _members(self, end: str, depth: int) -> dict[str, Any]:
        members = {}
        while not self._accept(end):
            key = _unquote(self._word("a key").text)
            self._expect(":")
            members[key] = self._value(depth + 1)
            if not self._accept(","):
                self._expect(end)
                break
        return members

    def _value(self, depth: int) -> Any:
        if depth > _DEEPEST:
            raise TranslationError("the properties nest too deeply", self._tokens[self._at])
        if self._accept("{"):
            return self._members("}", depth)
        if self._accept("["):
            items = []
            while not self._accept("]"):
                items.append(self._value(depth + 1))
                if not self._accept(","):
                    self._expect("]")
                    break
            return items
        word = self._word("a value")
        if word.text[0] in "\"'":
            return _unquote(word.text)
        try:
            return json.loads(word.text)
        except ValueError:
            if _NUMBER.fullmatch(word.text):  # A C literal such as 0.5f keeps its spelling.
                return word.text
            raise TranslationError(f"expected a value; write '{word.text}' in quotes", word) from None

    def _word(self, wanted: str) -> Span:
        token = self._tokens[self._at]
        if token.text in ("", *"{}[]:,\"'"):
            raise TranslationError(f"expected {wanted} in the properties", token)
        self._at += 1
        return token


def _unquote(text: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        return chr(int(match[1][1:], 16)) if len(match[1]) > 1 else _ESCAPES.get(match[1], match[1])

    return re.sub(r"\\(u[0-9a-fA-F]{4}|.)", unescape, text[1:-1]) if text[0] in "\"'" else text
