"""On CUDA, a table at file scope is in constant memory if it fits, and the positions read it together."""

import re

import numpy as np
import pytest

import okl_py as okl
from tests.support import toolchains
from tests.support.stages import nest

TABLES = """const double weights[4] = {1, 2, 3, 4};
const int lookup[32] = {5, 6, 7};
const double huge[8000] = {9};
const double *const both[2] = {weights, huge};
double weigh(const int at) { return weights[at]; }
double add_up(const double *p) { return p[0] + p[3]; }"""
USES = {
    "weights[n] + lookup[g]": (["weights", "lookup"], lambda g, t: 3 + 5 + g),
    "weights[g] + lookup[t]": (["weights"], lambda g, t: 1 + g + (5 + t) * (t < 3)),
    "weigh(g)": (["weights"], lambda g, t: 1 + g),
    "weigh(t % 4)": ([], lambda g, t: 1 + t % 4),
    "add_up(weights)": (["weights"], lambda g, t: 5),
    "huge[g] + weights[g]": (["weights"], lambda g, t: 10 - 8 * g),
    "both[g][0] + weights[g]": ([], lambda g, t: 2 + 9 * g),
}


def using(value):
    return nest(f"T{{ b[32 * g + t] = {value}; }}", "const int n, double *b", TABLES)


@pytest.mark.parametrize("value", USES)
def test_which_tables_are_in_constant_memory(value):
    source = okl.translate(using(value), "CUDA").source
    assert set(re.findall(r"__constant__ [\w ]* (\w+)\[", source)) == set(USES[value][0])
    assert toolchains.compile_cuda(source).ptx


@pytest.mark.parametrize("value", USES)
def test_a_table_has_its_values_wherever_it_is(cuda, value):
    cuda.buildKernelFromString(using(value), "k")(2, b := np.zeros((2, 32)))
    assert (b == USES[value][1](np.arange(2)[:, None], np.arange(32))).all()


def test_the_tables_of_a_file_share_the_room():
    kernels = (nest(f"T{{ b[32 * g + t] = {name}[g]; }}", "const int n, double *b") for name in "uv")
    source = "const double u[5000] = {1}, v[4000] = {2};" + "".join(
        kernel.replace("void k(", f"void k{at}(") for at, kernel in enumerate(kernels)
    )
    assert re.findall(r"__constant__ double (\w+)", okl.translate(source, "CUDA").source) == ["v"]
