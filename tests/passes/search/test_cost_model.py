"""What the search chooses, and when a launcher takes it. Nothing here is timed."""

import json
import re

import numpy as np
import pytest

import okl_py as okl
from benchmarks.model import building
from benchmarks.model.cases import Case
from okl_py.analysis.workload import bank_transactions, workload
from okl_py.machine.architecture import TYPICAL, Usage
from okl_py.passes.search.waits import waits
from tests.support import toolchains
from tests.support.stages import after, before, nest, start

pytestmark = pytest.mark.long

PARAMETERS = "const int n, @restrict const double *D, @restrict const double *u, @restrict double *v"


def operator(nodes, name="k", own=False):
    """Each element is multiplied by one small matrix, or with `own`, by one of its own."""
    each = f"for (int t = 0; t < {nodes}; ++t; @inner)"
    entry = f"D[({'g' if own else '0'} * {nodes} + j) * {nodes} + t]"
    text = f"""@shared double s[{nodes}];
        {each} s[t] = u[{nodes} * g + t];
        {each} {{
          double sum = 0; for (int j = 0; j < {nodes}; ++j) sum += {entry} * s[j]; v[{nodes} * g + t] = sum; }}"""
    return nest(text, PARAMETERS).replace("void k(", f"void {name}(")


def applied(text, mode="CUDA", props=None):
    (info,) = okl.translate(text, mode, props).info
    return {each["step"]: each["reason"] for each in info["optimizations"] if each["applied"]}


def facts_of(text):
    compilation = before("tune", start(text))
    (kernel,) = compilation.kernels
    return compilation.host_facts(kernel).of_nest(kernel.nests[0].variants[0].body)


def test_the_workload_tells_what_tiles_share_from_what_they_do_not():
    counted = workload(TYPICAL, facts_of(operator(20)), (20, 1, 1))
    common, own = (
        [work for who, work in counted.work.items() if bool(who.differs) is is_own] for is_own in (False, True)
    )
    assert [sum(work.loads for work in part) for part in (common, own)] == [20, 1]
    assert sum(work.doubles for work in own) == 20 and sum(work.bytes for work in own) == 16
    assert counted.barriers == 1 and sum(counted.shared_bytes.values()) == 160


@pytest.mark.parametrize(("step", "count"), [(0, 1), (8, 2), (64, 16), (72, 2), (256, 32)])
def test_transactions_with_the_banks(step, count):
    assert bank_transactions(TYPICAL, (step, 0, 0), (32, 1, 1), 8) == count


def total(body, field, parameters=PARAMETERS):
    counted = workload(TYPICAL, facts_of(nest(body, parameters)), (8, 4, 1) if "YX{" in body else (32, 1, 1))
    return sum(getattr(work, field) for work in counted.work.values())


@pytest.mark.parametrize(
    ("body", "transactions", "size"),
    [
        ("T{ double a = u[g]; }", 1, 8 / 32),
        ("T{ double a = u[n * g + t]; }", 2, 8),
        ("T{ double a = u[g + n * t]; }", 32, 8),
        ("T{ double a = u[g + t * t]; }", 2, 8),
        ("YX{ double a = u[g + n * y + x]; }", 4, 8),
        ("YX{ double a = u[g + n * y]; }", 4, 1),
    ],
)
def test_a_stride_that_is_known_only_at_the_launch_is_no_broadcast(body, transactions, size):
    assert (total(body, "global_transactions"), total(body, "bytes")) == (transactions, size)


@pytest.mark.parametrize(("test", "loads"), [("g + 3 < n", 1), ("g < 3", 2), ("t < n", 2), ("u[g] < n", 3)])
def test_a_branch_for_the_last_blocks_is_not_counted(test, loads):
    branches = f"if ({test}) a = u[t + 1]; else a = D[t] + D[t + 1] + D[t + 2];"
    assert total(f"T{{ double a; {branches} }}", "loads") == loads


@pytest.mark.parametrize(
    ("unfused", "fused"),
    [
        ("r += D[t] * u[g]", "r = fma(D[t], u[g], r)"),
        ("r = D[t] * r + u[g] * r", "r = fma(D[t], r, u[g] * r)"),
        ("r -= D[t] * r", "r = fma(-D[t], r, r)"),
    ],
)
def test_a_multiply_add_counts_the_same_however_it_is_spelt(unfused, fused):
    for field in ("doubles", "others", "code", "loads", "bytes"):
        counts = {total(f"T{{ double r = u[t]; {update}; }}", field) for update in (unfused, fused)}
        assert len(counts) == 1, field


@pytest.mark.parametrize(
    ("body", "qualifier", "count"),
    [
        ("b[32 * g + t] = a[g] + a[g + 1];", "@restrict", 1),
        ("const int at = a[g]; b[32 * g + t] = a[at];", "@restrict", 2),
        ("for (int j = 0; j < 3; ++j) b[96 * g + 32 * j + t] = a[g + j];", "@restrict", 1),
        ("for (int j = 0; j < 3; ++j) b[96 * g + 32 * j + t] = a[g + j];", "", 3),
    ],
)
def test_waits_for_memory(body, qualifier, count):
    assert waits(facts_of(nest(f"T{{ {body} }}", f"const int n, {qualifier} int *a, {qualifier} int *b"))) == count


@pytest.mark.parametrize("nodes", [10, 21, 35, 56, 84])
def test_a_shared_operator_is_coarsened_whatever_its_size_or_name(nodes):
    chosen = applied(operator(nodes))
    assert "share 'D'" in chosen["coarsen"] and "times the speed" in chosen["model"]
    assert applied(operator(nodes, "another")) == chosen


def test_what_memory_limits_is_left_alone():
    assert applied(operator(32, own=True)) == {}
    assert "_tuned" not in okl.translate_file(toolchains.ROOT / "examples/add.okl", "CUDA").source


@pytest.mark.parametrize("mode", ["HIP", "OpenCL", "OpenMP"])
def test_elsewhere_only_what_is_asked_for_is_done(mode):
    assert applied(operator(35), mode) == {}
    assert applied(operator(35), mode, {"coarsen": 3}).keys() == {"coarsen"}


def test_slow_doubles_leave_nothing_to_share_loads_for():
    assert "coarsen" not in applied(operator(32), props={"arch": "sm_89"})


def test_spills_in_the_compilers_report_change_the_choice():
    def variants(spill_bytes):
        def measure(site, trials):
            return [Usage(64, 0 if trial.body is site.variant.body else spill_bytes) for trial in trials]

        return after("tune", start(operator(35), measure=measure)).kernels[0].nests[0].variants

    assert (len(variants(0)), len(variants(4000))) == (2, 1)


def launched(text, count, props=None):
    """The symbol, and the number of blocks."""
    module = {}
    exec(okl.translate(text, "CUDA", props).launcher("python"), module)
    ((symbol, grid, *_),) = module["k"](count, 0, 0, 0)
    return symbol, grid[0]


def fewest_tiles(remark):
    return int(re.search(r"with (\d+) tiles or more", remark)[1])


def test_a_variant_with_fewer_blocks_is_taken_once_they_half_fill_the_gpu():
    text = operator(35)
    fewest = fewest_tiles(applied(text)["model"])
    (variant,) = okl.translate(text, "CUDA").info[0]["alternatives"]
    threads = int(re.search(r"__launch_bounds__\((\d+)", variant["qualifier"])[1])
    _, (shared_bytes, registers) = re.findall(r"(\d+) shared bytes and (\d+) registers", applied(text)["model"])
    resident = TYPICAL.resident_blocks(threads, int(registers), int(shared_bytes))
    assert launched(text, fewest - 1) == ("_occa_k_0", fewest - 1)
    assert launched(text, fewest) == ("_occa_k_0_tuned", 132 * resident // 2)
    assert f">= {fewest}" in okl.translate(text, "CUDA").launcher("c++")


def test_a_variant_with_as_many_blocks_is_always_taken():
    """Padding ends its conflicts in the banks."""
    text = nest(
        """@shared double s[32][32];
        T{ for (int j = 0; j < 32; ++j) s[t][j] = u[32 * g + t] + j; }
        T{ double sum = 0; for (int j = 0; j < 32; ++j) sum += s[j][t]; v[32 * g + t] = sum; }""",
        PARAMETERS,
    )
    chosen = applied(text)
    assert "in every launch" in chosen["model"] and "pad" in chosen and not chosen.keys() & {"pack", "coarsen"}
    assert launched(text, 1) == ("_occa_k_0_tuned", 1)


def test_the_remark_knows_that_a_forced_variant_is_always_taken():
    assert "in every launch" in applied(operator(35), props={"pack": 2})["model"]
    assert launched(operator(35), 1, {"pack": 2}) == ("_occa_k_0_tuned", 1)


def test_explain_says_what_was_chosen_and_always_the_same(tmp_path):
    toolchains.compile_cuda("")
    (tmp_path / "k.okl").write_text(operator(10))
    first, second = (toolchains.okl_command("explain", tmp_path / "k.okl", "-m", "CUDA", "--json").stdout for _ in "12")
    (info,) = json.loads(first)
    (variant,) = info["alternatives"]
    assert first == second and any("the compiler's" in each["reason"] for each in info["optimizations"])
    assert variant["symbol"] == "_occa_k_0_tuned" and variant["resources"]["spill_bytes"] < 100


@pytest.mark.parametrize("count", [7, 200_003])
def test_the_choice_gives_the_right_answer(cuda, count):
    kernel = cuda.buildKernelFromString(operator(35), "k", {"autotune": False})
    random = np.random.default_rng(0)
    D, u = (random.integers(0, 9, shape).astype("d") for shape in ((35, 35), (count, 35)))
    v = np.zeros_like(u)
    kernel(count, D, u, v)
    assert kernel.info[0]["alternatives"] and (v == u @ D).all()


KERNELS = toolchains.ROOT / "benchmarks/model/kernels"


@pytest.mark.parametrize("has_compiler", [False, True])
@pytest.mark.parametrize(
    ("file", "kernel"),
    [
        *(("wave.okl", name) for name in ("wave7", "wave25", "by_rows", "flat", "by_planes")),
        ("spmv.okl", "spmv_lanes"),
        ("dense.okl", "transpose"),
        ("others.okl", "gemv_rows"),
    ],
)
def test_the_untimed_choice_leaves_alone_what_most_recipes_slow_down(file, kernel, has_compiler):
    """Prefetching halves the speed of `by_planes`, and a loose bound takes a third from that of `spmv_lanes`."""
    assert choice_for(file, kernel, has_compiler) == {}


@pytest.mark.parametrize("has_compiler", [False, True])
def test_the_untimed_choice_coarsens_a_product_of_matrices_on_both_axes(has_compiler):
    assert min(choice_for("dense.okl", "matmul", has_compiler)["coarsen"]) > 1


def choice_for(file, kernel, has_compiler):
    if has_compiler:
        toolchains.compile_cuda("")
    built = building.Nest(Case(kernel, "", "", KERNELS / file, kernel, {}, (), None), {"arch": "sm_90"})
    return built.settings(built.search(building.Compiler(built).measure if has_compiler else None).best())
