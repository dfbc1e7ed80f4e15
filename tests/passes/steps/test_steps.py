"""The steps that make a tuned variant, each forced on a small nest."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains
from tests.support.cases import cases
from tests.support.stages import after, all_steps_off, expected, nest, printed, start

OFF = all_steps_off()
DOUBLES = "const int n, @restrict const double *D, @restrict const double *u, @restrict double *v"
OPERATOR = nest(
    "@shared double s[32]; T{ s[t] = u[32 * g + t]; }"
    "T{ double sum = 0; for (int j = 0; j < 32; ++j) sum += D[32 * j + t] * s[j]; v[32 * g + t] += sum; }",
    DOUBLES,
)
ALL_ODD = {"coarsen": [3, 3], "pack": 3, "pad": 1, "unroll_trips": 7, "prefetch": True, "post_updates": True}


def tuned(text, **props):
    return printed(after("tune", start(text, props=OFF | props)))


def remark(text, step, mode="CUDA", **props):
    (info,) = okl.translate(text, mode, OFF | props).info
    return next(each for each in info["optimizations"] if each["step"] == step)


def test_coarsening_loads_the_operator_once_and_keeps_a_tail():
    whole, tail = tuned(OPERATOR, coarsen=2).split("} else {")
    assert expected("""
        for (int j = 0; j < 32; ++j) {
          const double D_value = D[32 * j + t];
          #pragma unroll
          for (int copy_x = 0; copy_x < 2; ++copy_x) {
            sum[copy_x] = fma(D_value, s[copy_x][j], sum[copy_x]);
          }
        }""").replace(" ", "") in whole.replace(" ", "")
    assert "if (first_tile_x + 1 < tiles_x)" in whole and whole.count("@barrier") == 1
    assert "next_x < min(first_tile_x + 2, tiles_x)" in tail and tail.count("@barrier") == 2


def test_coarsening_keeps_one_copy_of_an_operator_in_shared_memory():
    text = nest(
        "@shared double d[32], s[32]; T{ d[t] = D[t]; s[t] = u[32 * g + t]; } T{ v[32 * g + t] = d[31 - t] * s[0]; }",
        DOUBLES,
    )
    assert re.findall(r"@shared double (\S+?)[ ;]", tuned(text, coarsen=5)) == ["d[32]", "s[5][32]"]


def test_coarsening_asks_a_guard_once_for_the_whole_group():
    whole, tail = tuned(
        nest("T{ const int e = 32 * g + t; if (e < n) v[e] = D[t] * u[e]; }", DOUBLES), coarsen=3
    ).split("} else {")
    assert whole.count("if (") == 1 and "if (e < n)" in tail


def test_copies_of_an_exclusive_array_can_be_both_indexed_and_pointed_at(serial):
    body = "@exclusive int own[2]; T{ own[0] = g; own[1] = t; } T{ a[32 * g + t] = own[0] + second(own); }"
    a = np.zeros((6, 32), np.int32)
    text = nest(body, "const int n, int *a", before="int second(const int *p) { return 100 * p[1]; }")
    serial.buildKernelFromString(text, "k", {"coarsen": 3})(6, a)
    assert (a == np.arange(6)[:, None] + 100 * np.arange(32)).all()


def test_a_guard_is_judged_anew_on_each_side_of_a_barrier(serial):
    text = nest(
        "T{ const int c = 32 * g + t + k < m ? 1 : 2; a[32 * g + t] = c;"
        "   if (k < 2) { @barrier(); a[32 * g + t] += c; } }",
        "const int m, const int k, int *a",
    ).replace("g < n", "g < m / 32")
    a = np.zeros(256, np.int32)
    serial.buildKernelFromString(text, "k", {"coarsen": 2})(256, 100, a)
    assert a.tolist() == [1] * 156 + [2] * 100


def test_the_search_does_not_multiply_a_large_private_array():
    def coarsened(length, **props):
        text = OPERATOR.replace("double sum = 0;", f"double w[{length}]; w[t] = s[1]; double sum = w[(int) s[0]];")
        text = text.replace("* s[j]", "* s[j] * D[32 * j + t + 2000] * D[32 * j + t + 4000]")
        return "copy_x" in okl.translate(text, "CUDA", props).source

    assert coarsened(32) and not coarsened(20_000) and coarsened(20_000, coarsen=2)


def test_the_search_survives_loops_that_would_never_end():
    loops = "".join(f"for (int j{at} = 0; j{at} < 2000000; ++j{at})" for at in range(55))
    text = nest(f"@shared int s[4][32]; {loops} {{ T{{ s[1][t] = a[g + j0]; }} T{{ b[32 * g + t] += s[1][0]; }} }}")
    (info,) = okl.translate(text, "CUDA").info
    model = next(each for each in info["optimizations"] if each["step"] == "model")
    assert "limited by" in model["reason"]


@pytest.mark.parametrize("step", ["coarsen", "pack"])
@pytest.mark.parametrize(
    ("shape", "helper", "reason"),
    [
        ("[3][7]", "void put(void *p) { ((float4 *) p)[0].x = 1; }", "could not all be aligned"),
        ("[3][8]", "void put(void *p) { ((float4 *) p)[0].x = 1; }", "2 tiles"),
        ("[3][7]", "void put(void *p) { ((float *) p)[0] = 1; }", "2 tiles"),
        ("[35]", "void put(float (&p)[35]) { p[0] = 1; }", "reference to the whole array"),
        ("[36]", "void put(float (&p)[36]) { p[0] = 1; }", "2 tiles"),
    ],
)
def test_copies_of_a_shared_array_serve_for_every_use(step, shape, helper, reason):
    body = f"@shared float s{shape}; T{{ if (t == 0) put(s); }} T{{ a[32 * g + t] = g + *(float *) s; }}"
    assert reason in remark(nest(body, before=helper), step, **{step: 2})["reason"]


def test_packing_takes_the_barrier_out_from_under_the_test_of_the_tail():
    lines = [line.strip() for line in tuned(OPERATOR, pack=2).splitlines()]
    barrier = next(at for at, line in enumerate(lines) if line.startswith("@barrier"))
    assert lines[barrier + 1] == "for (int slot = 0; slot < 2; ++slot; @inner(1)) {"
    assert lines.count("if (tile_x < tiles_x) {") == 2 and "s[slot][t] = u[32 * g + t];" in lines


def test_the_nest_as_written_stays_and_the_variant_has_its_own_qualifier():
    plain, forced = (okl.translate(OPERATOR, "CUDA", props).source for props in (OFF, OFF | {"pack": 3, "coarsen": 2}))
    assert plain[plain.index('extern "C"') :] in forced
    ptx = toolchains.compile_cuda(forced).ptx
    assert re.findall(r"\.entry (\w+)\(.*?\.maxntid (\d+)", ptx, re.DOTALL) == [
        ("_occa_k_0", "32"),
        ("_occa_k_0_tuned", "96"),
    ]


def test_an_attribute_overrides_the_property():
    text = OPERATOR.replace("@outer", "@outer @coarsen(3) @pack(1)")
    assert remark(text, "coarsen", coarsen=2)["reason"].endswith("on 3 tiles at a time, which share 'D'")
    assert remark(text, "pack", pack=2)["reason"] == "it is turned off"


def test_rows_are_padded_only_if_no_subscript_leaves_them():
    text = "@shared int s[4][8]; YX{ s[y][x] = a[x]; } YX{ b[32 * g + 8 * y + x] = s[%s]; }"
    assert "s[4][9]" in tuned(nest(text % "x % 4][y"), pad=1)
    assert "indexed only within" in remark(nest(text % "0][8 * y + x"), "pad", pad=1)["reason"]


def test_an_update_is_posted_only_if_nothing_reads_the_array():
    posted = toolchains.compile_cuda(okl.translate(OPERATOR, "CUDA", OFF | {"post_updates": True}).source).ptx
    assert len(re.findall(r"(?:red|atom)\.global\.add\.f64", posted)) == 1
    read_again = nest("T{ v[32 * g + t] += u[t]; v[32 * g + t] += v[32 * g + t]; }", DOUBLES)
    assert not remark(read_again, "post_updates", post_updates=True)["applied"]
    assert not remark(OPERATOR.replace("double", "float"), "post_updates", post_updates=True)["applied"]


@pytest.mark.parametrize(
    ("step", "setting", "body", "reason"),
    [
        ("pack", 33, "T{ a[32 * g + t] = 1; }", "above the backend's limit"),
        ("pack", 2, "for (int t = 0; t < n; ++t; @inner) a[n * g + t] = 1;", "its block is not constant"),
        ("pack", 2, 'T{ a[32 * g + t] = 1; } @barrier("warp"); T{ b[32 * g + t] = 1; }', "which of them share a warp"),
        ("coarsen", 2, "T{ a[32 * g + t] = blockIdx.x; }", "only the backend knows"),
        ("coarsen", 2, "T{ if (t) goto end; a[g] = 1; end:; }", "it has a label"),
        ("coarsen", [1, 2], "T{ a[32 * g + t] = 1; }", "no @outer loop on that axis"),
        ("coarsen", 7, "@shared int s[9000]; T{ s[t] = a[g]; } T{ b[32 * g + t] = s[0]; }", "252,000 bytes of @shared"),
        ("coarsen", 2, "T{\n#pragma omp atomic\na[32 * g + t] += b[t]; }", "from its statement"),
        ("coarsen", 300, "T{ a[32 * g + t] = 1; }", "at most 256 tiles"),
    ],
)
def test_an_illegal_setting_is_declined_with_its_reason(step, setting, body, reason):
    assert reason in remark(nest(body), step, **{step: setting})["reason"]
    assert "_tuned" not in okl.translate(nest(body), "CUDA", OFF | {step: setting}).source


@cases("shared-", "app-", "exclusive-")
@pytest.mark.long
def test_cases_with_every_step_forced_on_a_cpu(case, serial):
    case.run(serial, **ALL_ODD)


@cases()
@pytest.mark.parametrize("props", [OFF | {"coarsen": 5}, OFF | {"pack": 5}, ALL_ODD], ids=["coarsen", "pack", "all"])
def test_cases_with_steps_forced_on_a_gpu(case, gpu, props):
    case.run(gpu, **props)


@pytest.mark.parametrize(("fields", "counts"), [(20, ["40", "20"]), (30, ["30"])])
def test_a_cpu_unrolls_as_asked_unless_the_code_would_be_very_long(fields, counts):
    body = f"""T{{ double r[30] = {{0}};
      #pragma unroll 40
      for (int m = 0; m < 40; ++m)
        #pragma unroll {fields}
        for (int f = 0; f < {fields}; ++f) r[f] += D[m + t] * u[m + f];
      v[32 * g + t] = r[t % 30]; }}"""
    assert re.findall(r"GCC unroll (\d+)", okl.translate(nest(body, DOUBLES), "Serial").source) == counts


@pytest.mark.parametrize(("count", "avx", "is_unrolled"), [(16, "-U", True), (17, "-U", False), (17, "-D", True)])
def test_a_cpu_unrolls_a_long_loop_only_for_avx(count, avx, is_unrolled):
    body = f"T{{\n#pragma unroll {count}\nfor (int m = 0; m < {count}; ++m) v[32 * g + t] += D[m + t] * u[m]; }}"
    source = okl.translate(nest(body, DOUBLES), "Serial").source
    seen = toolchains.run(toolchains.program("g++"), "-E", "-xc++", f"{avx}__AVX__", "-", input=source).stdout
    assert (f"GCC unroll {count}" in seen) == is_unrolled


@pytest.mark.parametrize("forced", [{"coarsen": 3}, {"pack": 2}, {"coarsen": 2, "pack": 2}, {"unroll_trips": 8}])
def test_specialising_goes_with_a_forced_step(threaded_device, forced):
    source = """@kernel void k(const int n, const int width, int *x) {
      for (int b = 0; b < n; ++b; @outer) {
        for (int t = 0; t < 64; ++t; @inner) for (int q = 0; q < 2; ++q) x[64 * b + t] = q;
        for (int t = 0; t < min(width, 64); ++t; @inner) x[64 * b + t] += 1;
      }
    }"""
    kernel = threaded_device.buildKernelFromString(source, "k", {"specialize": True, **forced})
    for width in (40, 7):
        kernel(5, width, x := np.zeros((5, 64), np.int32))
        assert (x == 1 + (np.arange(64) < width)).all()


@pytest.mark.parametrize(
    ("end", "term", "unrolled"),
    [("30", "w[j]", 3), ("30", "mix(w[i], w[j])", 2), ("i", "mix(w[i], w[j])", 1), ("30", "pow(w[i], w[j])", 2)],
)
def test_unrolling_counts_helpers_math_and_triangular_loops(end, term, unrolled):
    source = f"""double mix(const double a, const double b) {{ return pow(1 + sqrt(a / b), 2.5) / sqrt(1 + b / a); }}
    @kernel void k(const int n, const double *x, double *y) {{
      for (int c = 0; c < n; ++c; @tile(128, @outer, @inner)) {{
        double w[30], total = 0;
        for (int i = 0; i < 30; ++i) w[i] = x[c + i * n];
        for (int i = 0; i < 30; ++i) for (int j = 0; j < {end}; ++j) total += w[i] * {term};
        y[c] = total;
      }}
    }}"""
    as_written = okl.translate(source, "CUDA").source.partition("// Variant")[0]
    assert as_written.count("#pragma unroll") == unrolled
