"""Random loop headers and nests, against the same loops run as plain C."""

import numpy as np
import pytest

import okl_py as okl
from tests.support import plain_c, toolchains
from tests.support.strategies import seeded

pytestmark = pytest.mark.long

TYPES = ["int"] * 4 + ["long", "short", "char", "unsigned char", "unsigned", "size_t"]
SLOTS = 512


def header(random, name, around, attribute):
    """A loop over values from 0 to 127, whose start and bound may depend on the variables `around` it."""
    type = random.choice(TYPES)
    other = random.choice([*around, *around, "n", "m"])
    low = random.choice(["6", "n", "m + 6", f"{other} % 9 + 6", f"{other} / 4 + 6", f"(int) {other} + 6"])
    high = random.choice(
        [f"{low} + 4", f"{low} + m", "13", "n + 5", "m + n + 3L", f"min({low} + 5, n + 6)", f"16 - {other} % 7",
         f"{low} + (n > m ? 3 : 1)", "n * 1.5f + 2", "n + 4u"]
    )  # fmt: skip
    if "(int)" in low:  # This one can be large, so the bound must follow it.
        high = random.choice([f"{low} + 4", f"min({low} + 5, n + 20)", "14"])
    amount = random.choice(["1", "1", "2", "3", "m", f"{other} % 2 + 1"])
    strict = random.choice(["", "="])
    start, bound, op, mirrored, sign = random.choice([(low, high, "<", ">", "+")] * 2 + [(high, low, ">", "<", "-")])
    test = random.choice([f"{name} {op}{strict} {bound}", f"{bound} {mirrored}{strict} {name}"])
    steps = [f"{name} {sign}= {amount}", f"{name} = {name} {sign} ({amount})"]
    step = random.choice([f"{sign * 2}{name}", f"{name}{sign * 2}"] if amount == "1" else steps)
    return f"for ({type} {name} = {start}; {test}; {step}{attribute and '; '}{attribute})"


def nest(random, number):
    def loops(attributes, around):
        if not attributes:
            key = " + ".join(
                f"{weight} * (int) {name}" for weight, name in zip((1, 37, 101, 211), around, strict=False)
            )
            return f"@atomic out[{number * SLOTS} + ({key}) % {SLOTS}] += 1;"
        name, attribute = "abcd"[len(around)], attributes[0]
        copies = 2 if attribute == "@inner" and random.random() < 0.3 else 1
        pair = [header(random, name, around, attribute) for _ in range(copies)]
        return "{ " + " ".join(f"{head}\n{loops(attributes[1:], (*around, name))}" for head in pair) + " }"

    size = random.choice(["4", "3", "m + 1"])
    tile = f"@tile({size}, @outer, @inner)"
    shapes = [
        ["@outer", "@inner"], ["@outer", "@inner", "@inner"], ["@outer", "@outer", "@inner"], ["@outer", "", "@inner"],
        ["", "@outer", "@inner"], ["@outer(0)", "@outer(1)", "@inner(0)", "@inner(1)"],
        ["@outer", "", "@outer", "@inner"],
        [tile], [tile, tile], [tile, "@inner"], ["@outer", f"@tile({size}, @inner, @inner)"],
        [f"@tile({size}, @outer)", "@inner"], ["@outer", f"@tile({size}, @inner)"], ["@outer", "@inner", "", "@inner"],
    ]  # fmt: skip
    return loops(random.choice(shapes), ())


@pytest.mark.filterwarnings("ignore:.*cannot be ordered")  # Counting needs no order.
@pytest.mark.parametrize(("mode", "count"), [("Serial", 50), ("OpenCL", 10)])
@seeded(2)
def test_nests_run_the_iterations_of_plain_c(mode, count, tmp_path, random):
    nests = [nest(random, number) for number in range(count)]
    source = "@kernel void k(const int n, const int m, int *out) {\n" + "\n".join(nests) + "\n}"
    reference = plain_c.library(source, tmp_path).k
    kernel = toolchains.device(mode).buildKernelFromString(source, "k")
    for n, m in [(7, 2), (6, 3)][: 1 if mode == "OpenCL" else 2]:  # PoCL compiles again for each size of block.
        expected, actual = np.zeros((2, count, SLOTS), np.int32)
        plain_c.call(reference, n, m, expected)
        kernel(n, m, actual)
        assert expected.any()
        for text, ours, theirs in zip(nests, actual, expected, strict=True):
            assert np.array_equal(ours, theirs), f"n = {n}, m = {m}\n{text}"


@pytest.mark.parametrize(
    ("head", "problem"),
    [
        ("unsigned char i = 0; i < n; ++i", "wraps around"),
        ("unsigned i = n; i >= 0; --i", "wraps around"),
        ("int i = 0; i < n; i += 300 - n", "steps away"),
    ],
)
def test_a_loop_that_would_not_end_is_refused(head, problem, serial):
    source = f"@kernel void k(const int n, int *out) {{ for ({head}; @tile(4, @outer, @inner)) out[i] = 1; }}"
    with pytest.raises(okl.LaunchError, match=problem):
        serial.buildKernelFromString(source, "k")(300, np.zeros(400, np.int32))
