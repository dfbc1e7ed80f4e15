"""What `tune` takes beside a file and fixed arguments."""

import numpy as np
import pytest

import okl_py as okl

SOURCE = """@kernel void sums(const int groups, const real *x, real *partial, real *edges) {
  for (int g = 0; g < groups; ++g; @outer) for (int t = 0; t < 1; ++t; @inner) {
    partial[g] = 0;
    for (int i = 0; i < WIDTH; ++i) partial[g] += x[g * WIDTH + i];
    if (g == 0) edges[0] = WIDTH == 2 ? -1 : x[0];
  }
}"""
X, REAL = np.arange(1, 9, dtype="f"), {"defines": {"real": np.float32}}
SPACE = {"defines": {"WIDTH": [2, 4, 8, 3]}}
QUICK = {"repeats": 1, "quiet": True, "resume": False}


def arguments(config):
    groups = 8 // config["WIDTH"]
    return groups, X, np.zeros(groups, "f"), np.full(2, 7, "f")


def divides(config):
    return 8 % config["WIDTH"] == 0


def problems(tuned):
    return {result.config["defines/WIDTH"]: result.problem for result in tuned.results}


def test_a_reference_overrules_the_default(serial):
    options = {"restrict": divides, "reference": {"edges": [1.0, 7.0]}, "device": serial, **QUICK}
    tuned = okl.tune(SOURCE, "sums", arguments, SPACE, REAL, **options)
    assert problems(tuned) == {2: "wrong result: edges[0] is -1.0, not 1.0", 4: "", 8: ""}
    tuned(*(given := arguments(tuned.config)))
    assert (given[2].sum(), given[3].tolist()) == (36, [1, 7])
    with pytest.raises(okl.LaunchError, match="no configuration of kernel 'sums' is right"):
        okl.tune(SOURCE, "sums", arguments, SPACE, REAL, **options | {"reference": {"edges": [1.0, 8.0]}})


def test_a_built_kernel_brings_its_device_and_properties(serial):
    kernel = serial.buildModuleFromString(SOURCE, {"defines": {"real": np.float32, "WIDTH": 4}}).sums
    tuned = okl.tune(kernel, arguments, SPACE, restrict=lambda config: config["WIDTH"] in (4, 8), **QUICK)
    assert problems(tuned) == {4: "", 8: "'partial' has 1 elements, not 2; name what to compare in a reference"}
    assert (tuned.kernel.device, tuned.props) == (serial, {"defines/real": "float", "defines/WIDTH": 4})


def test_a_budget_ends_the_search_and_a_restriction_moves_the_default(serial):
    options = {"device": serial, "restrict": lambda config: config["WIDTH"] > 3, "budget": 0, **QUICK}
    tuned = okl.tune(SOURCE, "sums", arguments, SPACE, REAL, **options)
    assert problems(tuned) == {4: "", 8: "not tried within the budget"}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"reference": {"edge": X}}, "did you mean 'edges'"),
        ({"reference": {"edges": X}}, "is 8 of float32, not 2 of float32"),
        ({"reference": X}, "reference is a dict"),
        ({"budget": "1"}, "number of seconds"),
        ({"restrict": lambda config: False}, "allows no configuration"),
    ],
)
def test_faults(serial, option, message):
    with pytest.raises(okl.LaunchError, match=message):
        okl.tune(SOURCE, "sums", arguments, SPACE, REAL, device=serial, **option, **QUICK)
