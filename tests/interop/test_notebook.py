"""IPython and Pygments."""

import sys
import tomllib
from importlib.metadata import EntryPoint

import pytest
from pygments.token import Comment, Error, Keyword, Name

from tests.support import toolchains

ROOT = toolchains.ROOT


def ipython(folder, *arguments, **options):
    toolchains.library("IPython")
    environment = {"OKL_MODE": "Serial", "IPYTHONDIR": str(folder), "MPLBACKEND": "Agg"}
    return toolchains.run(sys.executable, "-m", "IPython", "--colors=nocolor", *arguments, env=environment, **options)


@pytest.mark.frameworks
def test_the_example_goes_from_a_kernel_to_a_plot_a_profile_and_a_tuned_kernel(serial, tmp_path):
    toolchains.library("matplotlib")
    script = f"""import json
for cell in json.load(open({str(ROOT / "examples/heat.ipynb")!r}))["cells"]:
    if cell["cell_type"] == "code":
        get_ipython().run_cell("".join(cell["source"]), store_history=True).raise_error()
print("drawn:", plt.gcf().axes[0].images[0].get_array()[48, :3].round(2))"""
    output = ipython(tmp_path, "-c", script).stdout
    assert ["heat", "3"] in [line.split()[:2] for line in output.splitlines()]
    assert "speed-up" in output and "on Serial matches NumPy" in output
    assert "drawn: [1.   0.96 0.92]" in output


@pytest.mark.frameworks
def test_the_magic_and_its_errors(serial, tmp_path):
    kernel = "@kernel void k(int *x) {\n  for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) x[i] = A + B; }"
    cells = [
        "%load_ext okl_py\nimport numpy as np, okl_py as okl\ncpu, props = okl.Device(), {'defines': {'B': 2}}",
        f"%%okl both -d cpu -k props -D A=40\n{kernel}",
        "both.k(x := np.zeros(1, 'i')); print('result', x[0], both.k.device is cpu)",
        f"%%okl -D A\n{kernel}",
        "def solve():\n    both.k(np.zeros(1))\nsolve()",
        f"%%okl -d np\n{kernel}",
    ]
    result = ipython(tmp_path, "-c", f"for cell in {cells!r}: get_ipython().run_cell(cell, store_history=True)")
    assert "result 42 True" in result.stdout
    assert "<cell>:3:68: error: 'B'" in result.stdout
    assert "in solve\n    both.k(np.zeros(1))" in result.stdout and "has the dtype float64" in result.stdout
    assert ".py" not in result.stdout
    assert "'np' is not a variable that holds a Device" in result.stderr


@pytest.mark.frameworks
def test_no_framework_is_imported_unasked():
    script = f"""import sys, numpy, okl_py as okl
[getattr(okl, name) for name in okl.__all__]
okl.Device("Serial").buildModule({str(ROOT / "tests/support/solver.okl")!r}).axpy(1, 1, *numpy.ones((2, 1), "f"))
print([name for name in ("torch", "jax", "IPython", "pygments") if name in sys.modules])"""
    assert toolchains.run(sys.executable, "-c", script).stdout == "[]\n"


def test_the_lexer_knows_every_example():
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pygments.lexers"]
    lexer = EntryPoint("okl", points["okl"], "pygments.lexers").load()()
    text = "".join(path.read_text() for path in (ROOT / "examples").glob("*.okl")) + "@kernel void k(float4 x) {}"
    tokens = list(lexer.get_tokens(text))
    assert [token for token in tokens if token[0] is Error] == []
    assert {kind for kind, word in tokens if "@" in word and kind not in Comment} == {Name.Decorator}
    assert (Keyword.Type, "float4") in tokens
