"""The C preprocessor's directives. Every token that it gives still knows where it was written."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache

from okl_py import limits
from okl_py.config import paths
from okl_py.config.options import Options
from okl_py.diagnostics import Source, Span, TranslationError, did_you_mean, warn
from okl_py.frontend import conditions, files, literals
from okl_py.frontend.expander import Expander, Pending
from okl_py.frontend.lexer import Directive, Token, spell, tokenize
from okl_py.frontend.macros import Macro, parse_definition
from okl_py.frontend.predefined import BUILT_IN, BUILT_IN_HEADERS, assert_macro, complex_macros

_CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef", "else", "endif")
_MACRO_HEAD = re.compile(r"[A-Za-z_]\w*(\([\w., ]*\))?", re.ASCII)
_FUSING_PRAGMA = re.compile(r"(?:(?:STDC|OPENCL) FP_CONTRACT |(?:clang fp contract|fp_contract) ?\( ?)(\w+)(?: ?\))?")
_ORDINARY = {"name", "number", "punctuator"}
_OPERATORS = {"@", "_Pragma", "OKL"}
"""The first tokens of `@directive("...")`, `_Pragma("...")` and `OKL("...")`."""


@dataclass(slots=True)
class _Branch:
    """An `#if` whose `#endif` is still to come."""

    opening: Token
    depth: int
    live: bool
    settled: bool
    """Whether no later branch may be taken."""
    in_else: bool = False
    left_open: bool = False
    """Whether its file has ended."""


class Preprocessor:
    def __init__(self, options: Options, mode_macros: Iterable[tuple[str, str]] = ()) -> None:
        self.inputs: dict[str, bytes | None] = {}
        """The content of each included file, and None for each path where one was sought in vain.

        The keys with None include the settings of the environment that an `#include` has read.
        """
        self.fp_contract = True
        """False once a pragma has forbidden fused multiply-adds."""
        self._options = options
        self._expander = Expander()
        self._pending: Pending = []
        self._branches: list[_Branch] = []
        self._skipping = False
        self._depth = 0
        self._once: set[str] = set()
        self._has_assert_header = False
        for name, value in dict((*mode_macros, *options.defines)).items():
            self._define_from_property(name, value)

    def run(self, main: Source) -> list[Token]:
        output: list[Token] = []
        for name in self._options.includes:
            folders = ["", os.path.dirname(main.name), *self._options.include_paths]
            if not self._open_first(name, folders, None) and name not in BUILT_IN_HEADERS:
                raise TranslationError(f"cannot find '{name}', which the property 'includes' names")
            self._drain(output)
        for source in (Source("<headers>", "\n".join(self._options.headers)), main):
            self._open(source)
            self._drain(output)
        return output

    def _define_from_property(self, name: str, value: str) -> None:
        is_number = value[:1].isdigit() and value.isalnum()
        self._expander.define((_numeric_property if is_number else _property)(name, value))
        self._follow_ndebug(name.partition("(")[0])

    def _define(self, directive: Token, line: list[Token]) -> None:
        self._expander.define(parse_definition(directive, line))
        self._follow_ndebug(line[0].text)

    def _undefine(self, directive: Token, line: list[Token]) -> None:
        self._expander.undefine(_macro_name(directive, line))
        self._follow_ndebug(line[0].text)

    def _follow_ndebug(self, changed: str) -> None:
        """C heeds NDEBUG where <assert.h> is included. Without that header, it takes effect at once."""
        current = self._expander.macros.get("assert")
        if changed == "NDEBUG" and not self._has_assert_header and current and current.name.source.name == BUILT_IN:
            self._define_assert()

    def _define_assert(self) -> None:
        self._expander.undefine("assert")
        self._expander.define(assert_macro(checks="NDEBUG" not in self._expander.names))

    def _drain(self, output: list[Token]) -> None:
        pending, expander, names = self._pending, self._expander, self._expander.names
        while pending:
            token = pending.pop()
            kind = token.kind
            if kind in _ORDINARY and token.text not in names and token.text not in _OPERATORS:
                if not self._skipping:
                    output.append(token)
            elif kind == "name" and token.text in names and not self._skipping:
                if token.text == "assert" and output and output[-1].text == "void":  # The program declares its own.
                    expander.undefine("assert")
                    output.append(token)
                elif kept := expander.replace(token, pending, self._take):
                    output.append(kept)
            elif kind == "macro_end":
                expander.active.discard(token.text)
            elif kind == "file_end":
                self._close()
            elif isinstance(token, Directive):
                self._obey(token)
            elif not (token.text in _OPERATORS and self._operator(token)) and not self._skipping:
                output.append(token)

    def _take(self, pending: Pending) -> Token | None:
        """The next token of a macro's arguments, among which there may be directives."""
        while token := self._expander.take(pending):
            if isinstance(token, Directive):
                self._obey(token)
            elif not self._skipping or token.kind == "file_end":
                break
        return token

    def _operator(self, first: Token) -> bool:
        """If one of `_OPERATORS` starts here, replace it by what its string spells."""
        pending = self._pending
        head = ["directive", "("] if first.text == "@" else ["("]
        if [token.text for token in pending[: -len(head) - 1 : -1]] != head:
            return False
        del pending[-len(head) :]
        argument, depth = [], 1
        while (token := self._expander.take(pending)) and token.kind not in ("file_end", "directive"):
            depth += (token.text == "(") - (token.text == ")")
            if depth == 0:
                break
            argument.append(token)
        strings = argument if self._skipping else self._expander.expand(argument)
        if depth or not strings or any(string.kind != "string" for string in strings):
            if self._skipping and not depth:
                return True
            raise TranslationError("expected a string in parentheses", first)
        text = files.decode(b"".join(map(literals.string, strings)))
        text = f"#pragma {text}" if first.text == "_Pragma" else text
        spelt = tokenize(Source("<string>", text), directives=False)
        self._expander.charge(len(spelt) + 100, first)
        line = [first.respelt(token.kind, token.text, token.spaced) for token in spelt]
        if first.text == "OKL":
            pending += reversed(line)
        elif line and line[0].text == "#":
            pending.append(Directive(line, first.offset))
        else:
            raise TranslationError("the string of a @directive must start with '#'", strings[0])
        return True

    def _obey(self, directive: Directive) -> None:
        if not directive.line:
            return
        name, *line = directive.line
        if name.text in _CONDITIONALS:
            self._conditional(name, line)
            self._skipping = bool(self._branches) and not self._branches[-1].live
        elif self._skipping:
            pass
        elif name.text in _HANDLERS:
            _HANDLERS[name.text](self, name, line)
        elif name.text == "line" or name.kind == "number":
            self._renumber(directive, self._expander.expand(line) if name.text == "line" else directive.line)
        else:
            hint = did_you_mean(name.text, [*_HANDLERS, *_CONDITIONALS], "#")
            raise TranslationError(f"unknown directive '#{name.text}'{hint}", name)

    def _conditional(self, name: Token, line: list[Token]) -> None:
        if name.text.startswith("if"):
            self._branches.append(_Branch(name, self._depth, live=False, settled=self._skipping))
        elif not self._branches or self._branches[-1].depth != self._depth:
            raise TranslationError(f"#{name.text} without #if", name)
        branch = self._branches[-1]
        if name.text == "endif":
            self._branches.pop()
            return
        if branch.in_else:
            raise TranslationError(f"#{name.text} after #else", name)
        branch.in_else = name.text == "else"
        branch.live = not branch.settled and (branch.in_else or self._holds(name, line))
        branch.settled |= branch.live

    def _holds(self, name: Token, line: list[Token]) -> bool:
        if name.text.endswith("def"):
            return (_macro_name(name, line) in self._expander.names) != name.text.endswith("ndef")
        return conditions.holds(name, self._expander.expand(line, in_condition=True))

    def _warning(self, name: Token, line: list[Token]) -> None:
        warn(f"#warning {spell(line)}", name)

    def _error(self, name: Token, line: list[Token]) -> None:
        raise TranslationError(f"#error {spell(line)}", name)

    def _pragma(self, name: Token, line: list[Token]) -> None:
        if spell(line) == "once":
            self._once.add(os.path.realpath(name.source.name))
        elif line and line[0].text == "pack":
            raise TranslationError("#pragma pack is not part of OKL: a struct has one layout on every backend", name)
        elif fusing := _FUSING_PRAGMA.fullmatch(spell(line)):  # The backend must not see one that allows it.
            self.fp_contract &= fusing[1].lower() != "off"
        elif line:
            expanded = [line[0], *self._expander.expand(line[1:])] if line[0].text == "unroll" else line
            self._pending.append(_for_backend(name, "pragma", spell(expanded)))

    def _renumber(self, directive: Directive, line: list[Token]) -> None:
        if not line or not re.fullmatch(r"\d{1,10}", line[0].text):
            raise TranslationError("expected a line number", directive)
        named = len(line) > 1 and line[1].kind == "string"
        name = files.decode(literals.string(line[1])) if named else None
        directive.source.renumber(directive.line_end, int(line[0].text), name)

    def _include(self, directive: Token, line: list[Token]) -> None:
        if line and line[0].text[0] not in '<"':
            line = self._expander.expand(line)
        written = spell(line)
        if not re.fullmatch(r'"[^"]+"|<[^<>]+>', written):
            raise TranslationError('expected "file" or <file> after #include', directive)
        name, quoted = paths.expand(written[1:-1], self._options.libraries, line[0]), written[0] == '"'
        self.inputs |= dict.fromkeys(paths.settings_in(written[1:-1]))
        folders = list(self._options.include_paths)
        if quoted:
            folders = [os.path.dirname(directive.source.name), *folders, ""]
        if (quoted or name not in BUILT_IN_HEADERS) and self._open_first(name, folders, line[0]):
            return
        if name in ("assert.h", "cassert"):
            self._has_assert_header = True
            self._define_assert()
        elif name == "complex.h":
            for macro in complex_macros().values():
                self._expander.define(macro)
        elif name in BUILT_IN_HEADERS:
            pass
        elif not quoted:
            self._pending.append(_for_backend(directive, "include", f"<{name}>"))
        else:
            sought = ", ".join(dict.fromkeys(f"'{folder or '.'}'" for folder in folders))
            raise TranslationError(f"cannot find the file '{name}' in {sought}", line[0])

    def _open_first(self, name: str, folders: list[str], span: Span | None) -> bool:
        for path in [os.path.join(folder, name) for folder in folders]:
            if not os.path.isfile(path):
                self.inputs[path] = None
                continue
            if self._depth >= limits.INCLUDE_DEPTH:
                raise TranslationError(f"includes nest deeper than the limit of {limits.INCLUDE_DEPTH}", span)
            data = self.inputs[path] = self.inputs.get(path) or files.read_bytes(path, span)
            if os.path.realpath(path) not in self._once:
                self._open(Source(path, files.decode(data), span))
            return True
        return False

    def _open(self, source: Source) -> None:
        tokens = tokenize(source)
        if isinstance(source.included_at, Token):
            self._expander.charge(max(len(tokens), len(source.text) // 16) + 50, source.included_at)
        self._depth += 1
        self._pending.append(Token("file_end", "", source, len(source.text), True))
        self._pending += reversed(tokens)

    def _close(self) -> None:
        """As in OCCA, an `#if` that its file leaves open goes on in the text that follows the file."""
        for branch in self._branches:
            if branch.depth == self._depth:
                if not branch.left_open:
                    message = f"this #{branch.opening.text} is still open at the end of its file; add an #endif"
                    warn(message, branch.opening)
                branch.depth, branch.left_open = max(1, self._depth - 1), True
        self._depth -= 1


def _property(name: str, value: str) -> Macro:
    """The macro for one of the build's defines."""
    if not _MACRO_HEAD.fullmatch(name):
        raise TranslationError(f"the define {name!r} is not a valid name for a macro")
    # The value is cut into tokens by itself, so nothing in it can end the definition early.
    tokens = tokenize(Source("<defines>", f"{name} {value}"), directives=False)
    return parse_definition(tokens[0], tokens)


_numeric_property = lru_cache(maxsize=1024)(_property)
"""Programs pass dozens of sizes to every kernel. A number cannot spell a `#line`, so its `Source` never changes."""


def _for_backend(directive: Token, kind: str, text: str) -> Token:
    """A directive to pass on. It must end with its line there, whatever macros put into it."""
    if re.search(r"/\*|(\\|\?\?/)\s*$", text):
        raise TranslationError(f"this #{kind} would run on into the next line of the generated code", directive)
    return directive.respelt(kind, text)


def _macro_name(directive: Token, line: list[Token]) -> str:
    if not line or line[0].kind != "name":
        raise TranslationError(f"expected the name of a macro after #{directive.text}", directive)
    return line[0].text


_HANDLERS: dict[str, Callable[[Preprocessor, Token, list[Token]], None]] = {
    "define": Preprocessor._define,
    "undef": Preprocessor._undefine,
    "warning": Preprocessor._warning,
    "error": Preprocessor._error,
    "include": Preprocessor._include,
    "pragma": Preprocessor._pragma,
}
