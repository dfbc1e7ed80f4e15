"""The work of a translation grows in proportion to the source. Work is counted in calls, so that no test is timed."""

import cProfile
import pstats

import pytest

import okl_py as okl
from tests.support.stages import nest

pytestmark = pytest.mark.long

PARAMETERS = "const int n, @restrict const int *key, @restrict const double *x, @restrict double *y, @restrict int *b"
FORCED = {"coarsen": 2, "pack": 2, "tensor_cores": True, "prefetch": True, "interchange": True}
LINKS = {
    "bits": "const int c{next} = c{at} ^ (c{at} >> 3);",
    "sums": "const int c{next} = c{at} + c{at} % 2;",
    "products": "const int c{next} = (c{at} + n) * (c{at} + 1) + c{at};",
    "choices": "const int c{next} = c{at} > 7 ? min(c{at}, 9) : c{at};",
}
STORE = "y[32 * g + t] ="
CHAINS = {
    "an atomic": "T{ const int c0 = key[t]; CHAIN @atomic b[END % 64] += 1; }",
    "a reduction": "T{ const int c0 = n; CHAIN for (int d = 0; d < 2; ++d) @reduce b[END + d] += t; }",
    "a @shared index": "@shared double s[32]; T{ const int c0 = t; CHAIN s[END] = x[t]; } T{ " + STORE + " s[t]; }",
    "a guard": "@shared double s[32]; T{ const int c0 = t; CHAIN if (END < 9) s[t] = 1; } T{ " + STORE + " s[3]; }",
    "a common guard": "T{ const int c0 = g; CHAIN if (END < 9) " + STORE + " 1; }",
    "a unit-stride array": "T{ const int c0 = n; CHAIN " + STORE + " x[32 * g + t + END]; }",
    "a bound": "const int c0 = g; CHAIN for (int t = 0; t < min(END, 32); ++t; @inner) " + STORE + " 1;",
    "a retraced bound": "const int c0 = g; CHAIN for (int t = 0; t < END; ++t; @inner) " + STORE + " 1;",
    "a trip count": "T{ const int c0 = t; CHAIN double r = 0; for (int m = t; m < END; m += 32) r += x[m]; "
    + STORE
    + " r; }",
    "a product": "T{ const int c0 = g; CHAIN double r = 0; for (int m = 0; m < 32; ++m) r += x[t + m] * x[END + m];"
    + STORE
    + " r; }",
    "a single writer": "double v = 0; T{ const int c0 = n; CHAIN if (t == END) v = x[t]; } T{ " + STORE + " v; }",
}


def calls(source, mode, props=None):
    profile = cProfile.Profile()
    profile.runcall(okl.translate, source, mode, props)
    return pstats.Stats(profile).total_calls


def chained(body, link, length):
    chain = "\n".join(link.format(at=at, next=at + 1) for at in range(length))
    return nest(body.replace("CHAIN", chain).replace("END", f"c{length}"), PARAMETERS)


@pytest.mark.filterwarnings("ignore::okl_py.OklWarning")
@pytest.mark.parametrize(
    ("mode", "props"), [("CUDA", {}), ("CUDA", FORCED), ("Serial", FORCED)], ids=["CUDA", "forced", "CPU"]
)
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("use", CHAINS)
def test_a_chain_of_constants_does_not_double_the_work_with_each_link(use, link, mode, props):
    """With 40 links, a translation that did would never end."""
    assert "c40" in okl.translate(chained(CHAINS[use], LINKS[link], 40), mode, props).source


REPEATED = {
    "unit-stride loads": ("double v = 0;", "v = v * 0.5 + x[32 * g + t + #];", STORE + " v;"),
    "unit-stride stores": ("", "y[# * n + 32 * g + t] = #;", ""),
    "@reduce places": ("", "@reduce y[#] += x[32 * g + t];", ""),
    "@atomic places": ("", "@atomic b[n + #] += key[32 * g + t];", ""),
}


@pytest.mark.parametrize("mode", ["CUDA", "Serial"])
@pytest.mark.parametrize("kind", REPEATED)
def test_the_work_for_many_statements_is_not_quadratic(kind, mode):
    first, each, last = REPEATED[kind]
    bodies = ("\n".join(each.replace("#", str(at)) for at in range(count)) for count in (40, 240))
    short, long = (calls(nest(f"T{{ {first} {body} {last} }}", PARAMETERS), mode) for body in bodies)
    assert long < 7.5 * short
