"""Turns the functions that are written in OKL in library.h, complex.h and bits.h into helpers of the typed tree.

A header's function is a template: its type names, such as `T`, are bound anew for each instance. Its body is checked
by the same `Rules` as a program's, which the caller passes in.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from okl_py.config.options import Options
from okl_py.diagnostics import Source, Span
from okl_py.frontend.once import once
from okl_py.frontend.parser import parse
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.frontend.semantics.context import Context, Rules
from okl_py.frontend.syntax import Syntax, unwrap_declarator, words_in
from okl_py.tree import nodes as n
from okl_py.tree import types as t


@once
def definitions(header: str) -> dict[str, Syntax]:
    """The syntax of each function of a header, by its name."""
    source = Source("<library>", Path(__file__).with_name(header).read_text(encoding="utf-8"))
    _, *functions = parse(Preprocessor(Options()).run(source)).children
    names = [unwrap_declarator(function.children[0].children[1])[0] for function in functions]
    return {name.text: function for name, function in zip(names, functions, strict=True) if name}


@once
def instance(rules: Rules, header: str, name: str, **types: t.Type) -> n.Function:
    """A function of complex.h or bits.h, in which the header's type names stand for `types`.

    All translations share an instance, since it involves no type of any program, and no pass changes a function.
    """
    functions, context = definitions(header), Context(rules, set(), t.PREDECLARED | types)
    for callee in (functions.keys() & words_in([functions[name]])) - {name}:
        context.scope.names[callee] = instance(rules, header, callee, **types)
    context.define_function(functions[name])
    function = context.functions[name]
    suffix = [str(type).replace("unsigned ", "u") for word, type in types.items() if word == "T"]
    function.name, function.library = "_".join([name, *suffix]), name
    return function


def call(rules: Rules, header: str, name: str, span: Span, arguments: Sequence[n.Expr], **types: t.Type) -> n.Expr:
    """A call of an `instance`. The arguments must already have types that C passes to its parameters as they are."""
    function = instance(rules, header, name, **types)
    return n.Call(span, function.result, None, function, tuple(arguments))
