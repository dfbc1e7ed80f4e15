"""What errors and warnings say, and where they point."""

import logging
import re

import pytest

import okl_py as okl
from okl_py.frontend import tables
from tests.support import toolchains
from tests.support.shapes import kernel, on_device, on_host


def error_of(source, props=None, mode="CUDA"):
    with pytest.raises(okl.TranslationError) as caught:
        okl.translate(source, mode, props, filename="k.okl").launcher("python")
    return caught.value


def test_an_error_shows_the_macros_and_includes_that_led_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outer.h").write_text('#include "inner.h"\n')
    (tmp_path / "inner.h").write_text("#define B(x) x + missing\n#define A B(1)\nint f() {\n\treturn A;\n}\n")
    assert str(error_of('\n#include "outer.h"\n')).splitlines() == [
        "inner.h:4:9: error: 'missing' is not declared; is a define missing?",
        "\treturn A;",
        "\t       ^",
        "inner.h:2:11: note: expanded from macro 'A'",
        "#define A B(1)",
        "          ^",
        "inner.h:1:18: note: expanded from macro 'B'",
        "#define B(x) x + missing",
        "                 ^~~~~~~",
        "outer.h:1:10: note: in the file included here",
        '#include "inner.h"',
        "         ^~~~~~~~~",
        "k.okl:2:10: note: in the file included here",
        '#include "outer.h"',
        "         ^~~~~~~~~",
    ]


def test_places_survive_continued_lines_and_line_directives():
    assert str(error_of("int f() { return \\\n  1 + \\\n  $; }")).startswith("k.okl:3:3: error: stray '$'")
    assert str(error_of('#line 40 "other.okl"\n\nint f() { return x; }')).startswith("other.okl:41:18: ")


def test_colour_is_only_there_when_asked_for():
    error = error_of("int f() { return x; }")
    assert "\x1b[1;31merror:" in error.render(colour=True)
    assert re.sub(r"\x1b\[[\d;]*m", "", error.render(colour=True)) == str(error)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (kernel("for (int i = 0; i < n; ++i; @outter) {}"), "unknown attribute '@outter'; did you mean '@outer'?"),
        (on_device("int count = 0; v = cuont;"), "did you mean 'count'?"),
        (on_device("flaot x = 1;"), "unknown type 'flaot'; did you mean 'float'?"),
        (on_device("S s; v = s.vlaue;", "struct S { int value; };"), "did you mean 'value'?"),
        (on_device("@barrier(1);"), "@barrier takes a string"),
        ("#pragma pack(1)", "#pragma pack is not part of OKL"),
        ("#inclde <a>", "did you mean '#include'?"),
        ("template <class T> T f(T x) { return x; }", "templates are not part of OKL"),
        (on_device("v = f<int>(1);", "int f(int x) { return x; }"), "templates are not part of OKL"),
        ("class A { public: int x; };", "classes are not part of OKL"),
        ("struct A { int x; int get() { return x; } };", "classes are not part of OKL"),
        ("struct A { int x; A(int y) : x(y) {} };", "classes are not part of OKL"),
        ("struct A { int x; }; struct B : A { int y; };", "classes are not part of OKL"),
        ("enum class E { a };", "classes are not part of OKL"),
        ("namespace a { int f(); }", "namespaces are not part of OKL"),
        ("using namespace std;", "not part of OKL"),
        (on_device("v = a::f(1);"), "namespaces are not part of OKL"),
        (on_device("auto f = [](int x) { return x; };"), "lambdas are not part of OKL"),
        ("struct A { int x; }; A operator+(A a, A b) { return a; }", "overloaded operators are not part of OKL"),
        ("int f(int a) { return a; } int f(float a) { return a; }", "no overloading"),
        (on_device("v = 1"), "expected ';' before 'out'"),
        (on_device("v = 'a;"), "this ' is never closed"),
        ('static_assert(1 > 2, "too " "few");', 'assertion fails: "too " "few"'),
        (on_device("v = f();", "int f(int a, int b = 1) { return a; }"), "takes 2 argument(s), not 0"),
        (on_host("v = out[0];"), "runs on the host, which cannot read the device memory 'out'"),
        (on_host("v = mystery(1);"), "host code cannot use 'mystery'"),
        (on_device("@atomic out[0] = 1;"), "@atomic applies to compound assignments"),
        (on_device("@atomic { v++; if (v) out[0]++; }"), "@atomic applies to compound assignments"),
        (on_device("return;"), "return cannot leave a parallel loop"),
    ],
    ids=lambda text: text[-30:],
)
def test_the_message_names_the_cause(source, message):
    assert message in error_of(source).message


def test_a_near_kernel_or_property_is_suggested(serial):
    with pytest.raises(okl.TranslationError, match=r"did you mean 'addVectors'\?"):
        serial.buildKernelFromString(on_device("").replace(" k(", " addVectors("), "addVector")
    with pytest.warns(okl.OklWarning, match=r"unknown property 'launch_bound'; did you mean 'launch_bounds'\?"):
        okl.translate(on_device(""), "CUDA", {"launch_bound": 64})


def test_a_redefined_macro_warns_and_takes_its_new_value():
    with pytest.warns(okl.OklWarning, match="(?s):2:9: warning: the macro 'N' is redefined.*:1:9: note: its earlier"):
        assert "v = 22;" in okl.translate(on_device("v = N;", "#define N 11\n#define N 22"), "CUDA").source


@pytest.mark.parametrize("mode", ["Serial", "OpenCL", "CUDA"])
def test_a_backend_points_at_the_okl_line(mode, tmp_path):
    path = tmp_path / "my kernel.okl"
    path.write_text(on_device("\n\n/* two\nlines */ v = 1;\nv = mystery(v);"))
    with pytest.raises(okl.BuildError, match=r"my kernel\.okl[:(]8\b"):
        if mode == "CUDA":
            toolchains.compile_cuda(okl.translate_file(path, mode, line_directives=True).source)
        else:
            toolchains.device(mode).buildKernel(path, "k")
    assert "#line" not in okl.translate_file(path, mode).source


def test_the_only_conflict_of_the_grammar_is_the_dangling_else(caplog):
    from lark import Lark, logger

    with caplog.at_level(logging.DEBUG, logger.name):
        Lark(tables.grammar_text(), parser="lalr", lexer="basic", start=tables.START_RULES, debug=True)
    assert set(re.findall(r"conflict for terminal (\w+)", caplog.text)) == {"ELSE"}


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        (on_device("v = n**2;"), "write pow(x, y)"),
        (on_device("v = np.sqrt(n);"), "need no prefix"),
        (on_device("v = n < inf;"), "C spells it INFINITY"),
        (on_device("v = True;"), "C spells it true"),
        (on_device("float64 x = 1;"), "in OKL, write double"),
        (on_device("", "int f(const float32 x) { return 1; }"), "in OKL, write float"),
        (on_device("__shared__ float s[4];"), "in OKL, write @shared"),
        (on_device("").replace("@kernel", "__global__"), "in OKL, write @kernel"),
        (kernel("for (int i = 0; i < n; ++i; @tile(8, outer, inner)) out[i] = 0;"), "is spelt @outer"),
        (on_device("v = out[n][0];"), "give it a @dim and write 'out(i, j)'"),
        (on_device("int a[4] @dim(2, 2); v = a[n][0];"), "go in parentheses: 'a(...)'"),
        (on_device("", "void f(int nx, int ny, float a[ny][nx]) {}"), "declare a pointer with a @dim"),
    ],
)
def test_a_habit_from_numpy_or_cuda_is_told_our_spelling(source, hint):
    assert hint in str(error_of(source))


def test_a_plain_dereference_of_a_number_is_not_taken_for_a_power():
    assert "pow" not in str(error_of(on_device("v = *n;")))


def test_an_integer_element_may_still_be_subscripted_by_a_pointer():
    assert "out[out[n]]" in okl.translate(on_device("v = out[n][out];"), "CUDA").source
