"""An @atomic statement may not hide a plain write to memory."""

import numpy as np
import pytest

import okl_py as okl
from tests.support.shapes import kernel

HELPERS = """
int next(int *counter) { return (*counter)++; }
int next_of(int &counter) { return next(&counter); }
int counted(int *counter) { @atomic ++*counter; return 1; }
void add(int *sum, int *counter) { @atomic *sum += next(counter); }
"""


def nest(code):
    loops = "for (int b = 0; b < 2; ++b; @outer) { @shared int s[1]; for (int t = 0; t < 8; ++t; @inner)"
    return kernel(f"{loops} {{ int own = 1, *p = &own;\n{code} }} }}", HELPERS)


@pytest.mark.parametrize(
    "code",
    [
        "@atomic out[0] += out[1]++;",
        "@atomic out[0] += out[1] += 2;",
        "@atomic out[0] += (out[1] = t);",
        "@atomic out[++out[1]]++;",
        "@atomic out[0] += s[0]--;",
        "@atomic out[0] += next(out + 1);",
        "@atomic out[next_of(s[0])] += 1;",
        "@atomic { out[0]++; out[1] += t ? out[2]++ : 0; }",
        "add(out, out + 1);",
    ],
)
@pytest.mark.parametrize("mode", ["CUDA", "Serial"])
def test_a_hidden_write_is_an_error(code, mode):
    with pytest.raises(okl.TranslationError, match="within an @atomic statement, but is not atomic"):
        okl.translate(nest(code), mode)


def test_private_and_atomic_writes_are_allowed(device):
    code = "@atomic out[0] += next_of(own); @atomic out[1] += (*p)++; add(out + 2, p);"
    code += "@atomic out[3] += counted(out + 4);"
    out = np.zeros(5, np.int32)
    device.buildKernelFromString(nest(code), "k")(1, out)
    assert list(out) == [16, 32, 48, 16, 16]
