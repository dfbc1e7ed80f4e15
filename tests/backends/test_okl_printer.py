"""Trees printed as OKL: the text is valid, means the same, and reads as a person would write it."""

import re
from dataclasses import replace

import pytest

from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.okl.printer import as_okl, statements_as_okl
from okl_py.config.options import Options
from okl_py.diagnostics import NOWHERE, Source
from okl_py.passes.compilation import Compilation
from okl_py.passes.normalize.parallel import with_parallel_loops
from okl_py.plan import CompiledKernel
from okl_py.translation.program import read_program
from okl_py.tree import build, loops
from okl_py.tree import nodes as n
from okl_py.tree.types import FLOAT, INT, Pointer, Space
from tests.support.cases import cases
from tests.support.stages import after

STAGES = ["parsed", "parallel"]


def parsed(text, name="k", props=None, path="k.okl"):
    program, _ = read_program(Source(str(path), text), dialect_for("Serial"), Options.parse(props, "Serial"), name)
    return next(kernel for kernel in program.kernels if kernel.name == name)


def printed(kernel, stage):
    if stage == "parallel":
        compilation = Compilation((CompiledKernel(kernel),), Options(), dialect_for("Serial").target)
        kernel = after("parallel", compilation).kernels[0].host
    return as_okl(kernel.name, kernel.parameters, kernel.body)


def printed_case(case, stage):
    return printed(parsed(case.path.read_text(encoding="utf-8"), case.kernel, case.props, case.path), stage)


@cases()
@pytest.mark.parametrize("stage", STAGES)
def test_printing_is_a_fixed_point(case, stage):
    text = printed_case(case, stage)
    again = "parsed" if "@tile" in text else stage  # A tile that is left would be split once more.
    assert printed(parsed(text, case.kernel), again) == re.sub(r"(?m)^ *// .*\n", "", text)


@cases()
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.long
def test_the_printed_kernel_gives_the_right_answer(case, stage, serial, tmp_path):
    path = tmp_path / case.path.name
    path.write_text(printed_case(case, stage), encoding="utf-8")
    replace(case, path=path).run(serial)


@pytest.mark.parametrize(
    "header",
    [
        "int i = 0; i < n; ++i; @outer",
        "int i = m; i <= n; i += 3; @outer(1)",
        "int i = n - 1; i >= 0; --i; @outer",
        "int i = n; i > m; i -= s; @outer",
        "int i = 2; i < n + 1; i += s; @outer @max_inner_dims(8, 2)",
        "int i = 3; i < 10; ++i; @outer",
        "int i = 0; i < n; --i; @outer",
        "unsigned long i = u; i < 2 * u; ++i; @outer",
    ],
)
def test_a_parallel_loop_keeps_its_header(header):
    kernel = parsed(f"@kernel void k(int n, int m, int s, size_t u) {{ for ({header}) {{}} }}")
    assert statements_as_okl(with_parallel_loops(kernel.body)) == f"for ({header}) {{\n}}\n"


def test_a_tile_is_two_loops_and_a_guard():
    kernel = parsed("""@kernel void k(const int n, @restrict float *x) {
      for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) @atomic x[0] += i;
    }""")
    assert printed(kernel, "parallel") == (
        "@kernel void k(const int n, @restrict float *x) {\n"
        "  for (int i_tile = 0; i_tile < n; i_tile += 64; @outer) {\n"
        "    for (int i = i_tile; i < i_tile + 64; ++i; @inner) {\n"
        "      if (i < n) {\n"
        "        @atomic x[0] += i;\n"
        "      }\n"
        "    }\n"
        "  }\n"
        "}\n"
    )


def test_what_only_passes_make_is_printed():
    size, carried = build.variable(n.Symbol("size", INT)), n.Symbol("carried", FLOAT)
    store = build.assign(build.variable(carried), build.builtin("thread_index", INT, build.ZERO))
    body = (
        n.Declare(NOWHERE, carried, axes=(0,)),
        n.Declare(NOWHERE, n.Symbol("near", Pointer(FLOAT, space=Space.SHARED))),
        loops.over(n.Level.INNER, 0, "", loops.block_extent(0), (store,), NOWHERE),
        n.Barrier(NOWHERE, reason="'s' is read after it is written"),
        n.Require(NOWHERE, build.binary(">", size, build.ZERO), "the size is {}", (size,)),
        n.Launch(NOWHERE, "k_0", (size, build.ONE), (build.literal(8),), (size,)),
    )
    assert statements_as_okl(body).splitlines() == [
        "@exclusive float carried;",
        "__shared float *near;",
        "for (int position = 0; position < okl_block_extent(0); ++position; @inner(0)) {",
        "  carried = okl_thread_index(0);",
        "}",
        "@barrier;  // 's' is read after it is written",
        'okl_require(size > 0, "the size is {}", size);',
        "okl_launch(k_0, {size, 1}, {8}, size);",
    ]


def test_a_count_that_a_pass_changed_is_the_one_printed():
    (loop,) = with_parallel_loops(parsed("@kernel void k(int n) { for (int i = 0; i < n; ++i; @outer) {} }").body)
    assert statements_as_okl((replace(loop, count=build.literal(5)),)).startswith("for (int i = 0; i < 5; ++i;")
