"""A prefetch stays between addresses that the kernel reads, loads nothing more, and changes no result."""

import numpy as np
import pytest

import okl_py as okl
from tests.support import prefetches, toolchains
from tests.support.prefetches import Case, random_case

pytestmark = pytest.mark.long

SEEDS = range(12)
U = "u[32 * g + t]"
GATHER = "for (int f = 0; f < 4; ++f) r += u[140 * g + 35 * f + map[32 * g + t] % 35];"
PRODUCT = (
    "@shared double s[32]; T{ s[t] = u[32 * (list[g] + 1) + t]; }"
    "T{ double r = 0; for (int j = 0; j < 32; ++j) r += w[32 * j + t] * s[j]; v[32 * g + t] += r; }"
)


def summed(statements, before="", **fields):
    """The statements add to `r`, which goes to `v`."""
    return Case(f"{before} T{{ double r = 0; {statements} v[32 * g + t] = r; }}", **fields)


def plane(statements):
    return Case(f"YX{{ double r = 0; {statements} v[32 * g + 8 * y + x] = r; }}")


TAKEN = {
    "plain": summed(f"r = {U};"),
    "end of the data": summed(f"if (32 * g + t < m) r = {U};"),
    "first positions": summed(f"if (2 * t < 41) r = {U};"),
    "continue": summed(f"if (t >= 20) continue; r = {U};", "if (list[g] < 1) continue;"),
    "else": summed(f"if (w[g] < 0 || !m) r = 1; else r = {U};"),
    "guarded division": summed("if (m && list[g / m] > 0) r = u[32 * (g % m) + t];"),
    "backwards": summed("for (int j = 4; j > 0; j -= 2) r += u[999 - 64 * g - 16 * j - t];"),
    "a stretch for each pass": summed("for (int j = 0; j < 3; ++j) if (list[j] > 0) r += u[32 * g + m * j + t];"),
    "division by a counter": summed("for (int j = 0; j < 3; ++j) if (j && m / j) r += u[32 * g + 64 / j + t];"),
    "a stretch for each row": plane("if (y < 3 && list[g + y] >= 0) r = u[8 * list[g + y] + x];"),
    "@exclusive id": summed("if (id >= 0) r = u[32 * id + t];", "@exclusive int id; T{ id = list[g]; }"),
    "named subscript of a list": summed("const int at = 2 * g; r = u[32 * ids[at] + t];"),
    "list changed afterwards": Case("T{ v[32 * g + t] = u[32 * ids[g] + t]; } T{ if (t == 5) ids[g] = 50; }"),
    "pointer": summed("const double *row = &u[32 * g]; r = *(row + t);"),
    "structs": summed("const Pair p = ((const Pair *) u)[32 * g + t]; r = p.x[2];"),
    "members": summed("const double4 *q = (const double4 *) u + 32 * g; r = q[t].y + q[t].z + q[t].w;"),
    "helper's argument": summed(f"r = get(w, {U} > 0, m);"),
    "short loop": Case(f"T{{ v[32 * g + t] = 1; }} for (int t = 3; t < 20; ++t; @inner) v[32 * g + t] += {U};"),
    "@tile": Case("v[g] = u[g];", outer="for (int g = 0; g < m; ++g; @tile(32, @outer, @inner))"),
    "three axes": Case(
        "const int row = ids[g]; if (row) for (int h = 0; h < 2; ++h; @outer) for (int i = 0; i < m % 7; ++i; @outer)"
        "T{ v[32 * (14 * g + 7 * h + i) + t] = u[32 * (row + h + i) + t]; }"
    ),
    "gather": summed(GATHER),
    "gather under a guard": summed(f"if (g != 3 && g < m) {GATHER}", steps={"pack": 2, "coarsen": 2}),
    "gather in steps": summed(GATHER, outer="for (long g = 1; g < 2 * n; g += 2; @outer)"),
    "chain of assignments": summed(f"double q; r = q = get(w, 0, m) * {U};"),
    "a size that cancels": summed("r = u[m * (g + t) + t - t * m];"),
    "neighbours in a stencil": summed("r = u[t + m * (g + 1)] + u[m * g + m + t + 32] + u[t + m * (g + m)];"),
    "cancelled counter": summed("for (int j = 0; j < 2; ++j) r += u[64 * ids[g + j - j] + 32 * j + t];"),
    "guard said twice": summed(f"if (g < n && m == 3 && g + 2 * map[g] < map[g] + n + map[g]) r = {U};"),
    "guard said twice in one pass": summed(
        "for (int j = 0; j < 2; ++j)"
        "if (m < 99 && m == 3 && m + j + 2 * map[g] - map[g] - map[g] < 99) r += u[64 * g + 32 * j + t];"
    ),
    "tensor cores": Case(PRODUCT, {"pack": 4, "tensor_cores": True, "post_updates": True}),
    "packed and coarsened": Case(PRODUCT, {"pack": 3, "coarsen": 2, "post_updates": True}),
}
LEFT = {
    "guard on @shared data": summed(f"if (s[1] > 0) r = {U};", "@shared double s[32]; T{ s[t] = w[t]; }"),
    "one position": summed("if (t == 31) for (int j = 0; j < 64; ++j) r += u[64 * g + j];"),
    "no position": summed("if (2 * t == 5) for (int j = 0; j < 64; ++j) r += u[64 * g + j];"),
    "guard on each element": summed(f"if (list[t] > 0) r = {U};"),
    "a position times a size": summed("r = u[32 * g + (m + 1) * t];"),
    "lazy operators": summed(f"r = (m ? {U} : 0) + (m && {U}) + (m || {U});"),
    "no read": summed(f"r = sizeof({U}) + (&{U} - u);"),
    "volatile": summed("r = ((volatile const double *) u)[32 * g + t];"),
    "helpers": summed(f"r = get(u, 32 * g + t, m) + maybe({U}, m);"),
    "break": summed("for (int j = 0; j < 3; ++j) { r += u[96 * g + 32 * j + t]; if (j == m) break; }"),
    "while": summed(f"int j = m % 2; while (j--) r += {U};"),
    "empty loop": summed(f"for (int j = 0; j < 0; ++j) r += {U};"),
    "switch": summed(f"switch (m) {{ case 0: break; case 1: r = {U}; }}"),
    "nested continue": summed(f"if (g) {{ if (m) continue; }} r = {U};"),
    "list changed first": summed("r = u[32 * ids[g] + t];", "T{ if (t == 0) ids[g] = 0; }"),
    "advancing pointer": summed("const double *p = u + 32 * g; for (int j = 0; j < 2; ++j) { p += m; r += p[t]; }"),
    "changed after a comma": summed("int i = 32 * g + 99; r = (i = 0, u[i + t]);"),
    "changed by a helper": summed("int i = 32 * g + 99; r = (clear(&i), u[i + t]);"),
    "unsigned that wraps": summed("const unsigned all = m - m - 1; r = u[32 * g + t + 1 + all];"),
    "wraps at a corner": summed("r = u[t + (long) (32 * g + 1u + 0xffffffffu) * (t / 32 + 1)];"),
    "gather below zero": summed("r = u[64 * g + 40 + t + min((-1 - map[t]) % 16, 0)];"),
    "gather past a tile": summed(GATHER.replace("140", "30")),
    "gather in a grid of two": summed(GATHER, outer="for (int g = 0; g < 2; ++g; @outer)"),
    "after an assertion": summed(f"assert(m >= 0); r = {U};"),
}
CASES = TAKEN | LEFT | {f"seed {seed}": random_case(seed) for seed in SEEDS}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return dict(zip(CASES, prefetches.outcomes(list(CASES.values()), tmp_path_factory.mktemp("prefetch")), strict=True))


@pytest.mark.parametrize("name", TAKEN)
def test_a_tile_asks_for_what_it_is_sure_to_read(outcomes, name):
    assert outcomes[name].faults == {} and "u" in outcomes[name].asked


@pytest.mark.parametrize("name", LEFT)
def test_a_tile_does_not_ask_for_what_is_in_doubt(outcomes, name):
    assert outcomes[name].faults == {} and "u" not in outcomes[name].asked


def test_random_kernels(outcomes):
    found = {seed: outcomes[f"seed {seed}"] for seed in SEEDS}
    assert {seed: each.faults for seed, each in found.items() if each.faults} == {}
    assert sum(bool(each.asked & {"u", "w"}) for each in found.values()) >= len(SEEDS) // 2


@pytest.mark.parametrize(
    ("case", "props", "reason"),
    [
        (TAKEN["gather"], {}, "each tile asks the cache for its part of 'map', 'u'"),
        (TAKEN["plain"], {"arch": "sm_80"}, "no instruction"),
        (LEFT["switch"], {}, "no tile is sure to read"),
        (summed(f"if (m < 0) __trap(); r = {U};"), {}, "only the backend knows"),
        (summed(f'if (m < 0) asm volatile("exit;"); r = {U};'), {}, "only the backend knows"),
        (summed(f"if (m) goto end; r = {U}; end:"), {}, "it has a label"),
        (Case("for (int t = 0; t < m; ++t; @inner) v[m * g + t] = u[m * g + t];"), {}, "block is not constant"),
    ],
)
def test_the_remark_says_what_is_asked_for_or_why_nothing_is(case, props, reason):
    (info,) = okl.translate(case.source("k"), "CUDA", case.properties(True) | props).info
    assert reason in next(each for each in info["optimizations"] if each["step"] == "prefetch")["reason"]


@pytest.mark.parametrize("name", ["gather under a guard", "a stretch for each row", "structs", "tensor cores"])
def test_the_output_compiles_to_the_instruction(name):
    source = okl.translate(TAKEN[name].source("k"), "CUDA", TAKEN[name].properties(True)).source
    assert "cp.async.bulk.prefetch.L2" in toolchains.compile_cuda(source).ptx


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_results_on_a_gpu(cuda, case):
    kernels = [cuda.buildKernelFromString(case.source("k"), "k", case.properties(on)) for on in (False, True)]
    for seed, sizes in enumerate(prefetches.SIZES):
        plain, tuned = prefetches.arrays(seed), prefetches.arrays(seed)
        for kernel, memory in zip(kernels, (plain, tuned), strict=True):
            kernel(*sizes, *prefetches.arguments(memory))
        assert np.array_equal(plain, tuned)
