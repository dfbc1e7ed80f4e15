"""An update with one place for each row of a block runs in parallel, and gives plain C's answer.

Terms are whole numbers here, which every order sums alike. test_reduction_order.py tests the order.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import okl_py as okl
from tests.support import plain_c, toolchains, warps
from tests.support.stages import after, all_steps_off, expected, nest, printed, start

pytestmark = pytest.mark.long

PARAMETERS = "const int n, const double *a, double *b"
HELPERS = "typedef struct { double sum; int count; } Mean; double twice(const double *p) { return 2 * *p; }"
A, ROW, EACH = "a[32 * g + 8 * y + x]", "b[96 * g + y]", "b[96 * g + 8 * y + x]"
Z = "for (int z = 0; z < 3; ++z; @inner)"
DEEP = "a[96 * g + 32 * z + 8 * y + x]"
CASES = {
    "a sum": f"Y{{ double s = y; X{{ @reduce s += {A}; }} {ROW} = s; }}",
    "an atomic": f"Y{{ int s = y; X{{ @atomic s -= (int) {A}; }} {ROW} = s; }}",
    "a result that the next reduction uses": f"""Y{{ double top = -1, s = 0; X{{ @reduce top = max(top, {A}); }}
        X{{ @reduce s += top - {A}; }} X{{ {EACH} = s + {A}; }} }}""",
    "members and elements": f"""Y{{ Mean m = {{0, 0}}; double v[2] = {{1, 2}};
        X{{ if ({A} > 3) @reduce {{ m.sum += {A}; ++m.count; v[y % 2] += x; }} }}
        {ROW} = m.sum + 100 * m.count + v[0] - v[1]; }}""",
    "through a pointer": f"Y{{ double s = 1; double *p = &s; X{{ @reduce *p += {A}; }} {ROW} = twice(&s); }}",
    "a loop that the sum ends": f"""Y{{ double s = 0; int trips = 0;
        while (s < 150) {{ X{{ @reduce s += {A} + y; }} ++trips; }} {ROW} = s + 1000 * trips; }}""",
    "a branch that the sum takes": f"""Y{{ double s = 0; X{{ @reduce s += {A}; }}
        if ((int) s % 2) X{{ @reduce s -= x; }} else if ((int) s % 3) continue; X{{ {EACH} = s; }} }}""",
    "rows of different lengths": f"""Y{{ double s = 0;
        for (int x = 0; x < 3 * y; ++x; @inner) @reduce s += {A}; {ROW} = s; }}""",
    "no terms": f"Y{{ double s = 7; X{{ if (n < 0) @reduce s *= {A}; }} {ROW} = s; }}",
    "a barrier among the terms": f"Y{{ double s = 0; X{{ @reduce s += {A}; @barrier; @reduce s += x; }} {ROW} = s; }}",
    "rows of two axes": f"{Z} {{ double s = 0; YX{{ @reduce s += {DEEP}; }} b[96 * g + z] = s; }}",
    "rows within planes": f"""{Z} {{ double plane = 0;
        Y{{ double row = 0; X{{ @reduce row += {DEEP}; }} @reduce plane += row * row; }} b[96 * g + z] = plane; }}""",
    "terms at two depths": f"""{Z} {{ double s = 0;
        Y{{ @reduce s += y; X{{ @reduce s += {DEEP}; }} }} b[96 * g + z] = s; }}""",
    "an axis that the rows do not use": f"""{Z} YX{{ b[96 * g + 32 * z + 8 * y + x] = x; }}
        for (int y = 0; y < 3; ++y; @inner(2)) {{ double s = 0;
          for (int x = 0; x < 8; ++x; @inner(0)) @reduce s += {A};
          for (int x = 0; x < 8; ++x; @inner(0)) {EACH} += s; }}""",
    "a total of the rows' totals": f"""double all = 0;
        Y{{ double s = 0; X{{ @reduce s += {A}; }} @reduce all += s * s; }} b[96 * g] = all;""",
    "a total of the grid": f"Y{{ double s = 0; X{{ @reduce s += {A}; }} @reduce b[0] += s * s; }}",
    "global memory": f"YX{{ @reduce {ROW} += {A}; }}",
    "global memory that is read at once": f"""Y{{ X{{ @reduce {ROW} += {A}; }}
        X{{ b[96 * g + 8 + 8 * y + x] = {ROW}; }} }}""",
    "columns": f"YX{{ @reduce b[96 * g + x] += {A}; }} YX{{ b[96 * g + 8 + 8 * y + x] = b[96 * g + 7 - x]; }}",
    "rows and columns": f"YX{{ @reduce {ROW} += {A}; @reduce b[96 * g + 4 + x] -= {A}; }}",
    "rows that share a place": f"{Z} YX{{ @reduce b[96 * g + z + y] += {DEEP}; }}",
    "the middle axis": f"{Z} YX{{ @reduce b[96 * g + 8 * z + x] += {DEEP}; }}",
    "the first and the last axis": f"{Z} YX{{ @reduce {ROW} += {DEEP}; }}",
    "an array of the block": f"double s[4] = {{1, 2, 3, 4}}; YX{{ @reduce s[y] += {A}; }} Y{{ {ROW} = s[3 - y]; }}",
    "shared memory": f"""@shared double s[8]; YX{{ if (y == 1) s[x] = x; }}
        YX{{ @reduce s[x] = min(s[x], {A}); }} YX{{ {EACH} = s[7 - x]; }}""",
    "places in a constant loop": f"YX{{ for (int k = 0; k < 3; ++k) @reduce b[96 * g + 3 * y + k] += k * {A}; }}",
    "a long row": """for (int y = 0; y < 2; ++y; @inner) { double s = 0;
        for (int x = 0; x < 300; ++x; @inner) @reduce s += a[x + y + g]; b[96 * g + y] = s; }""",
    "a long column": """for (int y = 0; y < 300; ++y; @inner) for (int x = 0; x < 2; ++x; @inner)
        @reduce b[96 * g + x] += a[x + y + g];""",
    "a block that the launch sizes": f"""for (int y = 0; y < n; ++y; @inner) {{ double s = 0;
        for (int x = 0; x < 7 * n; ++x; @inner) @reduce s += {A}; {ROW} = s; }}""",
    "more totals than fit at once": f"""Y{{ double s[20] = {{0}};
        X{{ for (int k = 0; k < 20; ++k) @reduce s[k] += k + {A}; }}
        for (int k = 0; k < 20; ++k) {ROW} += k * s[k]; }}""",
    "no barriers of the user's": f"""for (int y = 0; y < 4; ++y; @inner @nobarrier) {{ double s = 0, t = 0;
        for (int x = 0; x < 8; ++x; @inner @nobarrier) @reduce s += {A};
        for (int x = 0; x < 8; ++x; @inner @nobarrier) @reduce t += s * x; {ROW} = t; }}""",
}
BLOCKS = 5
STEPS = [{}, {"pack": 3}, {"coarsen": 2, "pack": 2}]


def kernels(names=CASES):
    """One file, in which the kernel of each case has its number."""
    texts = [nest(CASES[name], PARAMETERS).replace("void k(", f"void k{at}(") for at, name in enumerate(names)]
    return HELPERS + "".join(texts)


def arrays():
    return np.random.default_rng(0).integers(0, 9, 96 * BLOCKS).astype(float), np.arange(96.0 * BLOCKS)


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    return plain_answers(tmp_path_factory.mktemp("plain"))


def plain_answers(folder):
    library, found = plain_c.library(kernels().replace(" @nobarrier", ""), folder), []
    for at in range(len(CASES)):
        a, b = arrays()
        plain_c.call(library[f"k{at}"], BLOCKS, a, b)
        assert (b != arrays()[1]).any()
        found.append(b)
    return found


def wrong_cases(call, answers):
    wrong = []
    for at, (name, answer) in enumerate(zip(CASES, answers, strict=True)):
        a, b = arrays()
        call(f"k{at}", BLOCKS, a, b)
        wrong += [name] if (b != answer).any() else []
    return wrong


def on_device(device, props=None):
    module = device.buildModuleFromString(kernels(), props)
    return lambda name, *arguments: getattr(module, name)(*arguments)


def test_the_answer_is_plain_cs(device, answers):
    assert wrong_cases(on_device(device), answers) == []


def test_the_checker_finds_no_fault(answers):
    assert wrong_cases(on_device(toolchains.device("Check"), {"compiler_flags": "-O0"}), answers) == []


@pytest.mark.parametrize("forced", STEPS)
def test_the_cuda_output_is_right_under_each_step(forced, answers, tmp_path):
    translation = okl.translate(kernels(), "CUDA", all_steps_off() | forced)
    assert not any(plan.one_thread for plan in translation.plans)
    assert wrong_cases(warps.Program([translation], tmp_path).call, answers) == []


def test_real_threads_do_not_race(tmp_path):
    toolchains.device("OpenCL")
    log, oclgrind = tmp_path / "log", toolchains.program("oclgrind")
    command = oclgrind, "--data-races", "--uniform-writes", "--log", log, sys.executable, "-m", __name__, tmp_path
    toolchains.run(*command, env={"PYOPENCL_NO_CACHE": "1"})
    assert not log.read_text()


def test_the_gpus_compilers_take_it(tmp_path):
    assert toolchains.compile_cuda(okl.translate(kernels(), "CUDA").source).ptx.count(".entry") >= len(CASES)
    some = kernels(["a result that the next reduction uses", "columns"])
    assert toolchains.compile_hip(okl.translate(some, "HIP").source, tmp_path).count(".symbol:") == 2


def test_the_rewrite():
    text = nest(f"Y{{ double s = 0; X{{ @reduce s += {A}; }} {ROW} = s; }}", PARAMETERS)
    assert printed(after("reduce_rows", start(text))) == expected("""
        for (int g = 0; g < n; ++g; @outer(0)) {
          @shared double partials[32];
          for (int y = 0; y < 4; ++y; @inner(1)) {
            double s = 0;
            {
              @exclusive double partial = -0.0;
              for (int x = 0; x < 8; ++x; @inner(0)) {
                partial += a[32 * g + 8 * y + x];
              }
              for (int at_x = 0; at_x < 8; ++at_x; @inner(0)) {
                partials[8 * y + at_x] = partial;
              }
              {
                double folded = -0.0;
                #pragma unroll
                for (int turn = 0; turn < 8; ++turn) {
                  folded += partials[8 * y + turn];
                }
                if (folded != -0.0 || !signbit(folded)) {
                  s += folded;
                }
              }
            }
            for (int position = 0; position < 1; ++position; @inner(0)) {
              b[96 * g + y] = s;
            }
          }
        }
    """)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"Y{{ double s = 0; X{{ @reduce s += {A}; {EACH} = s; }} }}", "'s' is used before .* its @inner loop ends"),
        (f"Y{{ double s = 1; X{{ @reduce s += {A}; @reduce s *= 2; }} {ROW} = s; }}", "'s' is used before"),
        (f"YX{{ @reduce {ROW} += {A}; b[96 * g + 8 + 8 * y + x] = {ROW}; }}", "'b'"),
        (f"YX{{ @reduce b[y] += {A}; }}", "for each row of a block, .* use @atomic"),
        (f"YX{{ @reduce b[96 * g + y / 2] += {A}; }}", "for each row of a block, .* use @atomic"),
        (f"YX{{ @reduce b[96 * g + ((const int *) a)[y]] += {A}; }}", "for each row of a block, .* use @atomic"),
        (f"Y{{ double s = 0; X{{ s += {A}; }} {ROW} = s; }}", "'s' may hold a value from another iteration"),
    ],
)
@pytest.mark.parametrize("mode", ["CUDA", "Serial"])
def test_what_has_no_such_order_is_an_error(body, message, mode):
    with pytest.raises(okl.TranslationError, match=message):
        okl.translate(nest(body, PARAMETERS), mode)


@pytest.mark.parametrize("update", [f"s += {A};", f"s = max(s, {A});", f"if ({A} < s) s = {A};"])
def test_a_forgotten_reduce_is_named_as_the_cure(update):
    with pytest.raises(okl.TranslationError, match="mark the update with @reduce"):
        okl.translate(nest(f"Y{{ double s = 0; X{{ {update} }} {ROW} = s; }}", PARAMETERS), "CUDA")
    cured = nest(f"Y{{ double s = 0; X{{ @reduce {update} }} {ROW} = s; }}", PARAMETERS)
    assert okl.translate(cured, "CUDA").plans[0].block != (1, 1, 1)


@pytest.mark.parametrize("use", [f"s += {A}; {EACH} = s;", f"s = 2 * s + {A};", f"s += s * {A};", f"s /= {A};"])
def test_reduce_is_not_advised_where_it_would_be_refused(use):
    with pytest.raises(okl.TranslationError, match="parallel loop; declare it inside that loop"):
        okl.translate(nest(f"Y{{ double s = 1; X{{ {use} }} {ROW} = s; }}", PARAMETERS), "CUDA")


def test_an_atomic_that_is_read_too_early_is_left_to_one_thread():
    text = nest(f"Y{{ int s = 0; X{{ int old; @atomic old = s++; @atomic s += 2; {EACH} = old; }} }}", PARAMETERS)
    with pytest.warns(okl.OklWarning, match="one thread runs each block"):
        assert okl.translate(text, "CUDA").plans[0].block == (1, 1, 1)


if __name__ == "__main__":
    call = on_device(okl.Device("OpenCL"), {"compiler_flags": "-cl-opt-disable"})
    assert wrong_cases(call, plain_answers(Path(sys.argv[1]))) == []
