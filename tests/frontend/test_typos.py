"""Slips that OCCA lets through get its result and a warning. Those that it refuses stay errors."""

import pytest

import okl_py as okl
from tests.support.shapes import on_device


def translated(source, warning, props=None):
    with pytest.warns(okl.OklWarning, match=warning) as caught:
        text = okl.translate(source, "CUDA", props).source
    return text, len(caught)


@pytest.mark.parametrize(
    ("code", "before"),
    [
        ("v = 2 * (n + 1; * 3; - v);", ""),
        ("v = out[n;] + min(n;, 1;);", ""),
        ("if ((n; > 1)) v = 1;", ""),
        ("for (int i = (n; - 1); i < 4; i++) v += i;", ""),
        ("v = c[n];", "const int c[] = {(1; + 2), 4};"),
        ("v = n * c;", "const int c = (1; + 2);"),
    ],
)
def test_a_semicolon_within_an_expression_is_dropped(code, before):
    def mended(text):
        for rest in (" *", " -", " +", " >", "]", ",", ")"):
            text = text.replace(f";{rest}", rest)
        return text

    text, count = translated(on_device(code, before), "';' is inside an expression")
    assert text == okl.translate(on_device(mended(code), mended(before)), "CUDA").source
    assert count == len(code + before) - len(mended(code) + mended(before))


@pytest.mark.parametrize(
    "source",
    [
        on_device("if (v = 3; -n) v = 1;"),
        on_device("while (v; -n) v = 1;"),
        on_device("v = (n; v);"),
        on_device("v = min(n, 1; -v;"),
        on_device("", "int f(int a;) { return a; }"),
        on_device("v = F(1, 2,,);", "#define F(a, b) a"),
        on_device("v = F(1, 2);", "#define F(a) a"),
        on_device("v = F(,);", "#define F() 1"),
        on_device("", "#if = 1\n#endif"),
        on_device("", "#if N =\n#endif"),
        on_device("", "#endif"),
        on_device("v = min(n, 1,);"),
        on_device("int a = n, b = 2,;"),
        on_device("", "int f(int a,, int b);"),
        on_device("", "#define F(a, b,) a"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*gives its right side")
def test_other_slips_are_errors(source):
    with pytest.raises(okl.TranslationError):
        okl.translate(source, "CUDA")


@pytest.mark.parametrize(
    ("condition", "holds"),
    [("N=1", True), ("N=0", False), ("0 && N=1", True), ("N=1 && 0", False), ("0 && (N=1)", False), ("N=1=0", False)],
)
def test_an_assignment_in_a_condition_gives_its_right_side(condition, holds):
    source = on_device(f"#if 0\n#elif {condition}\nv = 4321;\n#endif")
    assert ("4321" in translated(source, "write '=='", {"defines/N": 0})[0]) == holds


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("X == 0.3", True),
        ("X != 0.3", False),
        ("X > 0 && X < 1", True),
        ("X", True),
        ("X - X", False),
        ("0.0 == 0", True),
        ("0.1 + 0.2 == X", False),
        ("0.3f == X", False),
        ("1 / 2 < X", True),
        ("-X < 0u", True),
        ("(1 ? X : 0) > 1e-3", True),
    ],
)
def test_a_condition_may_hold_real_numbers(condition, holds):
    source = on_device(f"#if {condition}\nv = 4321;\n#endif")
    text, count = translated(source, "only integers in #if", {"defines/X": 0.3})
    assert ("4321" in text, count) == (holds, 1)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("1.5 % 2", "does not apply to a real"),
        ("~0.5", "does not apply to a real"),
        ("1.0 == 1", "same type and sign"),
        ("0.5f != 0.5", "same type and sign"),
        ("-0.0 == 0.0", "same type and sign"),
    ],
)
def test_a_condition_on_reals_that_has_no_one_answer_is_an_error(condition, cause):
    with pytest.raises(okl.TranslationError, match=cause):
        okl.translate(on_device("", f"#if {condition}\n#endif"), "CUDA")


@pytest.mark.parametrize(
    ("source", "spare", "warning"),
    [
        (on_device("").replace("*out)", "*out$)"), ",", "follows the last parameter"),
        (on_device("v = f(n, 2);", "int f(int a, int b$) { return a + b; }"), ",", "follows the last parameter"),
        (on_device("v = f(n);", "int f(int a, int b = 2$) { return a + b; }"), ",", "follows the last parameter"),
        (on_device("v = f(n);", 'extern "C" { int f(int a$) { return a; } }'), ",", "follows the last parameter"),
        (on_device("int a[6] @dim(2, 3$) = {}; v = a(n, 1);"), ",", "last argument of an attribute"),
        (on_device("F(v);", "#define F(x) x += n; $ \\\n x *= 2;"), "\\ ", "does not end its line"),
        (on_device("F(v);", "#define F(x) x += n;$ x *= 2;"), "\\n", "with the 'n' after it"),
        (on_device("v = F(n, 2);", "#define F(a, $ \\\n b) a * b"), "\\ ", "does not end its line"),
        (on_device("#if 2 $ > 1\nv = n;\n#endif"), "\\", "does not end its line"),
        (on_device("v = n $ + 1;"), "\\", "does not end its line"),
    ],
)
def test_a_spare_comma_or_backslash_is_dropped(source, spare, warning):
    """The `$` shows where it stands."""
    mended = okl.translate(source.replace("$", ""), "CUDA").source
    assert translated(source.replace("$", spare), warning) == (mended, 1)


def test_two_backslashes_at_the_end_of_a_macros_line_are_an_error():
    """OCCA ends the macro there, and C goes on with it."""
    with pytest.raises(okl.TranslationError, match="keep one to continue it"):
        okl.translate(on_device("F(v);", "#define F(x) x += n; \\\\\n x *= 2;"), "CUDA")


def test_an_open_if_goes_on_after_its_file(tmp_path):
    (tmp_path / "open.h").write_text("#ifdef ABSENT\n")
    source = on_device('#include "open.h"\nv = 1111;\n#else\nv = 2222;')
    text, count = translated(source, "open.h:1:2: warning: this #ifdef is still", {"okl/include_paths": tmp_path})
    assert ("1111" in text, "2222" in text, count) == (False, True, 1)


def test_a_comma_after_variable_arguments_is_dropped_only_where_c_refuses_it():
    macros = "#define LEAST(...) min(__VA_ARGS__)\n#define LIST(...) {__VA_ARGS__}"
    text, count = translated(on_device("int a[] = LIST(1, 2,); v = LEAST(n, a[v],);", macros), "a comma follows")
    assert count == 1
    assert text == okl.translate(on_device("int a[] = {1, 2}; v = min(n, a[v]);"), "CUDA").source


def test_unicodes_spaces_are_spaces():
    source = on_device("v = N;", "#define N 2")
    for space in "\xa0\u2009\u3000":
        assert okl.translate(source.replace(" ", space), "CUDA").source == okl.translate(source, "CUDA").source


@pytest.mark.parametrize(("code", "cause"), [("v = \u22121;", "minus sign"), ("\x1b[32mv = 1;", "its colours")])
def test_a_stray_character_is_named(code, cause):
    with pytest.raises(okl.TranslationError, match=cause):
        okl.translate(on_device(code), "CUDA")
