"""Turns preprocessing tokens into the terminals of the grammar."""

from __future__ import annotations

from okl_py.diagnostics import TranslationError, did_you_mean
from okl_py.frontend.lexer import Token

TYPE_WORDS = (
    "void",
    "bool",
    "char",
    "short",
    "int",
    "long",
    "float",
    "double",
    "signed",
    "unsigned",
    "auto",
    "_Complex",
    "_Float16",
    "__bf16",
)
NUMBER_HINTS = {
    **dict.fromkeys(("half", "__half", "float16_t"), "; OKL's half-precision type is _Float16"),
    **dict.fromkeys(("bfloat16", "__nv_bfloat16", "bfloat16_t"), "; OKL's bfloat16 type is __bf16"),
}
"""The hint that ends the message, for each name that another language has for one of our number types."""
DECLARATION_ATTRIBUTES = ("kernel", "restrict", "shared", "exclusive", "globalPtr", "dim", "dimOrder")
STATEMENT_ATTRIBUTES = (
    "outer", "inner", "tile", "barrier", "nobarrier", "atomic", "reduce", "max_inner_dims", "qualifier", "min_blocks",
    "simd_length", "vectorize", "coarsen", "pack", "cluster", "swizzle", "raster", "persistent",
)  # fmt: skip
_WITHOUT_ARGUMENTS = (
    "kernel",
    "restrict",
    "shared",
    "exclusive",
    "globalPtr",
    "nobarrier",
    "atomic",
    "reduce",
    "persistent",
)

_KEYWORDS = """struct union enum if else switch while do for case default goto break continue return asm sizeof
    static_assert _Alignof __builtin_offsetof"""
_PUNCTUATORS = "[ ] ( ) { } . , ; : ? ~ ! < > = + - * / % & | ^ -> ++ -- << >> && || <= >= == !="
_BY_TEXT = {
    **{text: f"'{text}'" for text in f"{_KEYWORDS} {_PUNCTUATORS}".split()},
    **dict.fromkeys(TYPE_WORDS, "TYPE_WORD"),
    **dict.fromkeys(("const", "volatile", "restrict", "static", "extern", "typedef", "inline"), "QUALIFIER"),
    **dict.fromkeys(("static_cast", "reinterpret_cast", "const_cast"), "CAST_KEYWORD"),
    **dict.fromkeys(("+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="), "ASSIGN_OP"),
}
_BY_KIND = {
    "name": "NAME", "inert_name": "NAME", "number": "NUMBER", "character": "CHARACTER", "string": "STRING",
    "pragma": "PRAGMA", "include": "INCLUDE",
}  # fmt: skip
_SYNONYMS = {
    "_Bool": "bool", "constexpr": "const", "__restrict": "restrict", "__restrict__": "restrict",
    "__volatile__": "volatile", "__asm": "asm", "__asm__": "asm", "_Static_assert": "static_assert",
    **dict.fromkeys(("register", "__inline", "__inline__", "__forceinline__", "__device__", "__host__"), "inline"),
}  # fmt: skip
_HARMLESS_GNU_ATTRIBUTES = {"always_inline", "noinline", "unused", "const", "pure", "hot", "cold", ","}
_SPECIAL = {"@", "extern", "std", "__attribute__", "alignas", "_Alignas", "__align__", *_SYNONYMS}


def classify(tokens: list[Token]) -> list[tuple[str, Token]]:
    """Pair each token with its terminal. The parser tells `TYPE_NAME` and `CAST_TYPE` from `NAME` later."""
    result = []
    resume = 0
    for at, token in enumerate(tokens):
        if at < resume:
            continue
        text = token.text
        if token.kind in ("pragma", "include"):
            result.append((_BY_KIND[token.kind], token))
        elif text in _SPECIAL:
            pairs, used = _special(tokens, at)
            result += pairs
            resume = at + used
        else:
            result.append((_BY_TEXT.get(text) or _BY_KIND.get(token.kind) or "STRAY", token))
    return result


def _special(tokens: list[Token], at: int) -> tuple[list[tuple[str, Token]], int]:
    """The terminals for a construct that starts with one of `_SPECIAL`, and how many tokens it takes."""
    token = tokens[at]
    ahead = [following.text for following in tokens[at + 1 : at + 4]]
    if token.text == "@":
        return [_attribute(token, ahead)], 2
    if token.text in _SYNONYMS:
        return [(_BY_TEXT[_SYNONYMS[token.text]], token.respelt("name", _SYNONYMS[token.text]))], 1
    if token.text == "extern":
        return [("'extern'" if ahead[:1] == ['"C"'] else "QUALIFIER", token)], 1
    if token.text == "std":
        return ([], 3) if ahead[:2] == [":", ":"] else ([("NAME", token)], 1)
    aligned = [("DECLARATION_ATTRIBUTE_CALL", token.respelt("name", "aligned"))]
    if token.text != "__attribute__":
        return aligned, 1
    depth, end = 0, at + 1
    while end < len(tokens) and (depth := depth + (tokens[end].text == "(") - (tokens[end].text == ")")) > 0:
        end += 1
    inside = tokens[at + 3 : end - 1]
    if ahead[:2] == ["(", "("] and inside and inside[0].text.strip("_") == "aligned":
        return aligned + classify(inside[1:]), end + 1 - at
    if ahead[:2] == ["(", "("] and all(word.text.strip("_") in _HARMLESS_GNU_ATTRIBUTES for word in inside):
        return [], end + 1 - at
    raise TranslationError("this __attribute__ is not supported; of those that matter, only 'aligned' is", token)


def _attribute(sign: Token, ahead: list[str]) -> tuple[str, Token]:
    name = ahead[0] if ahead else ""
    if name not in DECLARATION_ATTRIBUTES + STATEMENT_ATTRIBUTES:
        if not name.isidentifier():
            raise TranslationError("expected the name of an attribute after '@'", sign)
        hint = did_you_mean(name, (*DECLARATION_ATTRIBUTES, *STATEMENT_ATTRIBUTES, "directive"), "@")
        raise TranslationError(f"unknown attribute '@{name}'{hint}", sign)
    called = ahead[1:2] == ["("] and (name not in _WITHOUT_ARGUMENTS or ahead[2:] == [")"])
    terminal = "DECLARATION_ATTRIBUTE" if name in DECLARATION_ATTRIBUTES else "STATEMENT_ATTRIBUTE"
    return terminal + "_CALL" * called, sign.respelt("name", f"@{name}")
