"""Random expressions and macros, against gcc."""

import math
import re
from unittest import mock

import numpy as np
import pytest

import okl_py as okl
from okl_py.backends.dialects.registry import dialect_for
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.frontend.lexer import tokenize
from okl_py.frontend.preprocessor import Preprocessor
from okl_py.translation.program import read_program
from okl_py.tree import walk
from okl_py.tree.nodes import Variable
from tests.support import plain_c, strategies, toolchains
from tests.support.strategies import seeded

pytestmark = pytest.mark.long

NEST = "for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < 1; ++t; @inner)"
VARIABLES = {"c": ("char", -100), "s": ("unsigned short", 65535), "i": ("int", -7), "j": ("int", 3),
             "u": ("unsigned", 4000000000), "l": ("long", -(2**40)), "z": ("unsigned long", 2**63 + 5)}  # fmt: skip
PARAMETERS = ", ".join(f"{type} {name}" for name, (type, _) in VARIABLES.items())


def by_gcc(expressions, folder):
    """The bits of each expression as an integer, its value as a double, and its size."""
    locals = "".join(f"{type} {name} = {value}ul;" for name, (type, value) in VARIABLES.items())
    lines = [
        f"{{ auto v = ({text}); reals[{at}] = v; bits[{at}] = v; sizes[{at}] = sizeof(+v); }}"
        for at, text in enumerate(expressions)
    ]
    source = f"@kernel void k(long *bits, double *reals, long *sizes) {{ {locals} {' '.join(lines)} }}"
    results = [np.zeros(len(expressions), type) for type in (np.int64, np.float64, np.int64)]
    plain_c.call(plain_c.library(source, folder).k, *results)
    return zip(*(result.tolist() for result in results), strict=True)


def agrees(value, bits, real):
    if isinstance(value, float):
        return value == real or (math.isnan(value) and math.isnan(real))
    return (value - bits) % 2**64 == 0 and float(value) == real


@seeded(2)
def test_constants_fold_as_gcc_computes_them(tmp_path, random):
    texts = [strategies.number(random, 2) if at % 4 == 0 else strategies.integer(random, 3) for at in range(400)]
    source = Source("constants.okl", f"void f() {{ {' '.join(f'+({text});' for text in texts)} }}")
    program, _ = read_program(source, dialect_for("Serial", None), Options())
    folded = {text: s.expr for text, s in zip(texts, program.helpers[0].body, strict=True) if s.expr.value is not None}
    assert len(folded) > 200  # The others are undefined in C.
    for (text, expr), (bits, real, size) in zip(folded.items(), by_gcc(folded, tmp_path), strict=True):
        assert agrees(expr.value, bits, real) and expr.type.size == size, text


@seeded(2)
def test_the_launcher_computes_as_gcc_does(tmp_path, random):
    names = tuple(VARIABLES)
    texts = [(strategies.integer if at % 4 else strategies.number)(random, 3, names) for at in range(250)]
    kernels = [
        f"@kernel void k{at}(double *out, {PARAMETERS}) {{ auto v = {text}; {NEST} *out = v; }}"
        for at, text in enumerate(texts)
    ]
    module, values = {}, {}
    exec(okl.translate("\n".join(kernels), "Serial").launcher("python"), module)
    for at, text in enumerate(texts):
        try:
            ((*_, arguments),) = module[f"k{at}"](0, *(value for _, value in VARIABLES.values()))
            values[text] = arguments[-1]
        except okl.LaunchError as error:
            assert re.search("overflows|by zero|shifts|cannot hold", str(error))
    assert len(values) > 100
    for (text, value), (bits, real, _) in zip(values.items(), by_gcc(values, tmp_path), strict=True):
        assert agrees(value, bits, real), text


def shape(expr):
    """An expression's tree, without its places in the source."""
    return [
        (type(node), node.type, repr(node.value), node.symbol.name if isinstance(node, Variable) else op)
        for node in walk.walk(expr)
        for op in [getattr(node, "op", None)]
    ]


@seeded(3)
@mock.patch("okl_py.passes.lower.tidy.simplify", lambda body, copies: body)
def test_printed_expressions_parse_to_the_same_tree(random):
    def trees(texts):
        source = Source("trees.okl", f"void f({PARAMETERS}, double x) {{ {' '.join(texts)} }}")
        return [shape(s.expr) for s in read_program(source, dialect_for("Serial", None), Options())[0].helpers[0].body]

    names = tuple(VARIABLES)
    texts = [
        f"x = {strategies.number(random, 2, names)} + ({strategies.integer(random, 4, names)});" for _ in range(300)
    ]
    texts = [text for text in texts if not re.search("min|max", text)]  # Their conversions are printed as casts.
    source = f"@kernel void k({PARAMETERS}) {{ {NEST} {{ double x; {' '.join(texts)} }} }}"
    printed = re.findall(r"^ *(x = [^;]*;)", okl.translate(source, "CUDA").source, re.MULTILINE)
    assert len(printed) > 50
    for text, before, after in zip(texts, trees(texts), trees(printed), strict=True):
        assert before == after, text


def macro_program(random):
    """Definitions and uses of macros that call each other, paste and stringify."""
    arity = {"A": None, "B": None, "F": 1, "G": 2, "V": 2, "E": 0}

    def words(depth, parameters=()):
        def word():
            kind, name = random.randrange(8), random.choice(list(arity))
            if kind < 2 and parameters:
                return random.choice(parameters)
            if kind == 2 and parameters:
                return random.choice(["#x", "w ## y", "y ## 1"] if "y" in parameters and plain else ["#x"])
            if kind < 6 and depth and arity[name] is not None:
                count = arity[name] + (random.randrange(2) if name == "V" else 0)
                return f"{name}({', '.join(words(depth - 1, parameters) for _ in range(count))})"
            return random.choice([name, name, "1.0f", "+", "(p, q)", '"s\\n"', "w", "/* c */", "'\"'"])

        return " ".join(word() for _ in range(random.randrange(4)))

    plain = random.random() < 0.5
    heads = {"A": (), "B": (), "F(x)": ("x",), "G(x, y)": ("x", "y"), "V(x, ...)": ("x", "__VA_ARGS__"), "E()": ()}
    lines = [f"#define {head} {words(1, parameters)}" for head, parameters in heads.items()]
    lines += [f"; {words(2)}", f"#if {strategies.integer(random, 3, ('defined A', 'defined(Z)', 'Z'), typed=False)}"]
    return "\n".join([*lines, "yes", "#else", "no", "#endif", *(f"#undef {name}" for name in arity)])


@seeded(3)
def test_the_preprocessor_agrees_with_gcc(random):
    ours = {}
    for program in (macro_program(random) for _ in range(200)):
        try:
            ours[program] = [token.text for token in Preprocessor(Options()).run(Source("macros.okl", program))]
        except okl.TranslationError as error:
            assert re.match("pasting|the macro|the condition divides", error.message)
        except okl.OklWarning as warning:  # gcc refuses what OCCA allows here.
            assert "a comma follows the last argument" in str(warning)
    assert len(ours) > 80
    text = toolchains.run(toolchains.program("gcc"), "-E", "-P", "-w", "-", input="\nNEXT\n".join(ours)).stdout
    for (program, tokens), theirs in zip(ours.items(), text.split("NEXT"), strict=True):
        assert tokens == [token.text for token in tokenize(Source("gcc", theirs), directives=False)], program
