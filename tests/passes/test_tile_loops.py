"""Block-stride loops, and `@tile` loops that leave their size to the compiler."""

import numpy as np
import pytest

import okl_py as okl
from tests.support import plain_c, toolchains, warps
from tests.support.stages import after, all_steps_off, expected, nest, printed, start

OUT = "b[100 * g + i] += i + 1"
STRIDED = "for (int i = 0; i < 9 * n; ++i; @tile(8, , @inner))"
LOOPS = [
    f"{STRIDED} {OUT};",
    f"for (int i = 90; i >= g; i -= 3; @tile(4, , @inner)) {OUT};",
    f"for (int i = a[g]; i <= 9 * a[g + 1]; i += a[g + 2] + 1; @tile(5, , @inner)) {OUT};",
    f"for (unsigned char i = 2; i < 5 * g; i += 2; @tile(n, , @inner)) {OUT};",
    f"for (size_t i = 70; i > 20 * g; --i; @tile(g + 1, , @inner)) {OUT};",
    f"for (long i = 0; i < 7.5f * g; ++i; @tile(0, , @inner)) {OUT};",
    f"for (int i = n; i < 0; ++i; @tile(8, , @inner)) {OUT}; T{{ b[100 * g + t] = 1; }}",
    "for (int j = 2147483600; j < 2147483647; ++j; @tile(32, , @inner)) b[100 * g + (j - 2147483600)] = j;",
    f"{STRIDED} {{ if (a[i] % 2) continue; {OUT}; }}",
    f"{STRIDED} {{ {OUT}; @barrier; {OUT}; }}",
    f"@shared int s[45]; {STRIDED} s[i] = a[i]; {STRIDED} b[100 * g + i] = s[44 - i];",
    f"int sum = 0; {STRIDED} @reduce sum += a[i]; {STRIDED} b[100 * g + i] = sum - a[i];",
    f"""@shared int s[45][2]; {STRIDED} {{
      for (int t = 0; t < 2; ++t; @inner) s[i][t] = a[i + t];
      for (int t = 0; t < 2; ++t; @inner) b[100 * g + 2 * i + t] = s[i][1 - t]; }}""",
    """for (int j = 0; j < n; ++j; @tile(2, , @inner(0))) for (int i = j; i < 20; ++i; @tile(3, , @inner(1)))
      b[100 * g + 20 * j + i] = i - j;""",
    f"const int wide = 2; for (int i = 0; i < 45; ++i; @tile(wide * n, , @inner)) {OUT};",
    f"int last = 0; {STRIDED} if (i == 9 * n - 1) last = a[i] + g + 1; b[g] = last;",
    f"int found = 0; {STRIDED} if (a[i] + 10 * i == a[9 * g] + 90 * g) found = 1; b[g] = found;",
    f"int row[45]; {STRIDED} row[i] = a[i]; {STRIDED} b[100 * g + i] = row[44 - i];",
]
KERNELS = "".join(nest(body).replace("void k(", f"void k{at}(") for at, body in enumerate(LOOPS))


def check_loops(call, folder):
    library, a = plain_c.library(KERNELS, folder), np.random.default_rng(0).integers(0, 10, 50, np.int32)
    for at, body in enumerate(LOOPS):
        actual, wanted = np.zeros((2, 500), np.int32)
        call(f"k{at}", 5, a, actual)
        plain_c.call(library[f"k{at}"], 5, a, wanted)
        assert wanted.any() and (actual == wanted).all(), body


def on_device(device, props=None):
    module = device.buildModuleFromString(KERNELS, props)
    return lambda name, *arguments: getattr(module, name)(*arguments)


def test_a_block_stride_loop_has_the_iterations_of_plain_c(device, tmp_path):
    check_loops(on_device(device), tmp_path)


def test_the_checker_finds_no_fault_in_them(tmp_path):
    check_loops(on_device(toolchains.device("Check"), {"compiler_flags": "-O0"}), tmp_path)


def test_their_cuda_output_is_right(tmp_path):
    check_loops(warps.Program([okl.translate(KERNELS, "CUDA", all_steps_off())], tmp_path).call, tmp_path)


def test_a_header_that_the_host_cannot_check_is_right_when_tiles_are_grouped(tmp_path):
    text = nest(LOOPS[2])
    a, (actual, wanted) = np.random.default_rng(0).integers(0, 10, 50, np.int32), np.zeros((2, 500), np.int32)
    warps.Program([okl.translate(text, "CUDA", {"pack": 2, "coarsen": 2})], tmp_path).call("k", 5, a, actual)
    plain_c.call(plain_c.library(text, tmp_path)["k"], 5, a, wanted)
    assert wanted.any() and (actual == wanted).all()


def test_each_position_runs_through_its_own_iterations():
    text = nest("for (int i = 0; i < n; ++i; @tile(8, , @inner)) b[n * g + i] = g;")
    assert printed(after("nests", start(text))) == expected("""
        for (int g = 0; g < n; ++g; @outer) {
          for (int i_first = 0; i_first < 8; ++i_first; @inner) {
            // The iterations are independent.
            for (int i_at = i_first; i_at < n; i_at += 8) {
              const int i = i_at;
              b[n * g + i] = g;
            }
          }
        }
    """)


def test_without_the_check_the_last_stride_runs_whole(serial):
    text, b = nest("for (int i = 0; i < 11; ++i; @tile(4, , @inner, check=false)) b[i] = 1;"), np.zeros(16, np.int32)
    serial.buildKernelFromString(text, "k")(1, b.copy(), b)
    assert b.tolist() == [1] * 12 + [0] * 4


def test_the_other_half_may_be_the_grid(device):
    text = """@kernel void k(const int n, int *b) {
      for (int g = 0; g < n; ++g; @tile(4, , @outer)) for (int t = 0; t < 2; ++t; @inner) b[2 * g + t] += g; }"""
    device.buildKernelFromString(text, "k")(11, b := np.zeros(24, np.int32))
    assert b.tolist() == [*np.repeat(range(11), 2), 0, 0]


@pytest.mark.parametrize(
    ("loop", "n", "message"),
    [
        ("for (int i = 0; i < 9; ++i; @tile(n - 1, , @inner))", 1, "the size of the @tile is 0, not positive"),
        ("for (int i = 0; i < n; --i; @tile(8, , @inner))", 1, "steps away from its bound"),
        ("for (int i = 0; i < 2147483640 + n; ++i; @tile(8, , @inner))", 1, "too near to the greatest int"),
    ],
)
def test_a_launch_that_could_not_end_is_refused(loop, n, message, serial):
    kernel = serial.buildKernelFromString(nest(f"{loop} b[i] = 1;"), "k")
    with pytest.raises(okl.LaunchError, match=message):
        kernel(n, *np.zeros((2, 9), np.int32))


def opened(name, end="n", roles="@outer, @inner"):
    return f"for (int {name} = 0; {name} < {end}; ++{name}; @tile(0, {roles}))"


def kernel_of(loops, work="b[i] = 0;"):
    return f"@kernel void k(const int n, float *b) {{ {loops} {work} }}"


INNER = "for (int t = 0; t < %s; ++t; @inner)"


@pytest.mark.parametrize(
    ("loops", "block"),
    [
        (opened("i"), (256, 1, 1)),
        (opened("i", 10), (10, 1, 1)),
        (opened("j") + opened("i"), (32, 8, 1)),
        (opened("j") + opened("i", 4), (4, 64, 1)),
        (opened("j", 2) + opened("i"), (128, 2, 1)),
        (opened("k") + opened("j") + opened("i"), (32, 4, 2)),
        (opened("j") + opened("i", roles=", @inner"), (32, 8, 1)),
        (opened("j", roles="@outer(0), @inner(0)") + opened("i", 3, "@outer(1), @inner(1)"), (64, 3, 1)),
        (opened("i", roles="@outer(0), @inner(2)"), (1, 1, 64)),
        (opened("i") + INNER % 7, (7, 32, 1)),
        (opened("i") + INNER % 1000, (1000, 1, 1)),
        (opened("i") + INNER % "min(n, 64)", None),
        ("@max_inner_dims(64)" + opened("i"), (64, 1, 1)),
        ("@max_inner_dims(16, 2)" + opened("j") + opened("i"), (16, 2, 1)),
    ],
)
def test_the_block_that_the_compiler_chooses(loops, block):
    (plan,) = okl.translate(kernel_of(loops, "@atomic b[i] += 1;"), "CUDA", {"optimize": False}).plans
    assert plan.block == block and plan.most_threads <= max(256, *block or (0,))


def test_a_cpu_gets_longer_rows_unless_a_sum_would_show_that():
    def block(work):
        return okl.translate(kernel_of(opened("j") + opened("i"), work), "Serial").plans[0].block

    assert (block("b[n * j + i] = 1;"), block("@reduce *b += i;")) == ((64, 4, 1), (32, 8, 1))


def test_the_loops_of_one_macro_each_get_their_size():
    macro = "#define EACH(i, n) for (int i = 0; i < n; ++i; @tile(0, @outer, @inner))\n"
    text = macro + kernel_of("EACH(j, n) EACH(i, n) b[n * j + i] = 1; EACH(i, n)")
    assert [plan.block for plan in okl.translate(text, "CUDA").plans] == [(32, 8, 1), (256, 1, 1)]


def each(tile, body="b[i] = 1;"):
    return f"for (int i = 0; i < n; ++i; @tile({tile})) {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (each("8, , 4"), "@tile takes @outer or @inner"),
        (each("8, @outer, , @inner"), "@tile takes 1 to 3 argument"),
        (each("8, , , @inner"), "expected an expression"),
        (each("-8, , @inner"), "a positive integer, or 0"),
        (each("8, , @inner(0, , 1)"), "an argument of @inner is missing"),
        ("@dim(n, , n) int *p = b; T{ p(t, g) = 1; }", "expected an expression"),
        (each("8, , @inner", "b[i++] = 1;"), "cannot assign to 'i', the iterator"),
        (each("8, , @inner", "int *p = &i; *p = 0;"), "cannot assign to 'i', the iterator"),
        (each("8, @inner", "b[i++] = 1;"), "cannot assign to 'i', the iterator"),
        (each("8, , @inner", "if (a[i]) break;"), "break cannot leave"),
        (each("8, , @inner", "b[g] += i;"), "mark the update with @reduce"),
        ("int v = 0;" + each("8, , @inner", "if (i % 8 == 3) v += i;") + "b[g] = v;", "from another iteration"),
        ("int v = 0;" + each("8, , @inner", "if (i < 2) v = i;") + "b[g] = v;", "from another iteration"),
        (each("0, @inner"), r"only in @tile\(0, @outer, @inner\) and @tile\(0, , @inner\)"),
        (each("0, , @inner, check=false"), "how far check=false runs"),
        (each("0, , @inner", "b[i] = 1; @barrier;"), "without a @barrier"),
        ("@exclusive int own = 0;" + each("0, , @inner", "b[i] = ++own;"), "without @exclusive data"),
        (each("0, , @inner", INNER % "n" + "b[n * i + t] = 1;"), "the rest of its block is not known"),
    ],
)
def test_bad_input_gets_a_clear_error(body, message):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(nest(body), "CUDA")
