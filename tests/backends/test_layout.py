"""Long lines of generated code are broken where a person would break them, and launchers are short."""

import pytest

import okl_py as okl
from okl_py.backends.c.layout import WIDTH, broken
from tests.support import toolchains
from tests.support.cases import cases

A, B, C = "a" * 45, "b" * 45, "c" * 45
ADD = toolchains.ROOT / "examples/add.okl"


@pytest.mark.parametrize(
    "lines",
    [
        [f"if ({A} && {B}) {{"],
        [f"if ({A} &&", f"    {B} &&", f"    {C}) {{"],
        [f"if ({A} ||", f"    ({B} && {C})) {{"],
        ["} else if (x &&", f"           ({A} ||", f"            {B} ||", f"            {C})) {{"],
        [f"f({A}, {B},", f"  {C}, {{1, 2}});"],
        [f"{A}{B}(", f"    {C}, 1);"],
        [f"x = {A} + {B} -", f"    {C};"],
        [f'puts("{A}, {B} && {C}");'],
        [f"#pragma omp for private({A}, {B}, {C})"],
        [f"@barrier;  // {A}, {B}, {C}"],
    ],
)
def test_where_a_line_breaks(lines):
    flat = " ".join(line.strip() for line in lines).replace("( ", "(")
    assert broken(flat, 0).splitlines() == lines


@cases()
@pytest.mark.long
def test_breaking_changes_only_spaces(case):
    """Lines are left whole where `#line` ties them to the source."""
    plain, tied = (okl.translate_file(case.path, "CUDA", case.props, line_directives=flag) for flag in (False, True))
    whole = "".join(line for line in tied.source.splitlines() if not line.startswith("#line"))
    assert "".join(plain.source.split()) == "".join(whole.split())


def test_a_long_condition_of_device_code_is_broken():
    condition = " && ".join(f"x[i + {at}] > 0" for at in range(12))
    loop = f"for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) if ({condition}) y[i] = 1;"
    source = okl.translate(f"@kernel void k(const int *x, int *y) {{ {loop} }}", "Serial").source
    assert max(map(len, source.splitlines())) <= WIDTH


@pytest.mark.parametrize("mode", ["CUDA", "HIP", "Serial"])
def test_a_simple_launcher_is_short_and_starts_with_its_host_code(mode):
    text = okl.translate_file(ADD, mode).launcher()
    assert len(text.splitlines()) <= 130
    assert max(map(len, text.splitlines())) <= 120
    assert text.index("okl_driver.launch(") < text.index("struct okl_")
    assert not any(word in text for word in ("cluster", "resident", "okl_check_shared", "//?"))
