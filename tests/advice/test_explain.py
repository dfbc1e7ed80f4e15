"""What `okl explain` prints, in which order, and where it finds what was measured."""

import numpy as np
import pytest

import okl_py as okl
from tests.advice.test_advice import EXAMPLES, READ_BACK, flat

SQUARE = flat("y[i] = x[i] * x[i];")


def test_the_launch_comes_first_and_then_the_steps_and_the_advice(explain):
    lines = explain(READ_BACK).splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["grid", "block", "qualifier"]
    assert [line for line in lines[1:] if not line.startswith(" ")] == ["What was done", "Advice"]
    assert "k.okl:3:" in lines[lines.index("Advice") + 1]


def test_a_declined_step_is_shown_only_if_it_was_asked_for(explain):
    def declined(*flags):
        rows = explain(SQUARE, "-m", "SYCL", *flags).partition("What was not done, and why\n")[2].splitlines()
        return {row.split()[0] for row in rows if row[2] != " "}

    assert declined() == declined("-k", "pad: 0, pack: 2") == set()
    assert declined("-k", "pad: 1, tensor_cores: true") == {"pad", "tensor_cores"}
    assert declined("-k", "vectorize: 4, optimize: false") == {"vectorize"}
    assert declined("-v") > {"pad", "tensor_cores", "simd", "model"}


def test_the_json_has_the_keys_of_a_translation_and_those_of_explain(explain):
    (nest,), (info,) = explain(SQUARE, "--json", "-m", "SYCL"), okl.translate(SQUARE, "SYCL").info
    assert nest.keys() - info.keys() == {"advice", "measured", "requested", "holds_contest"} and nest.keys() > set(info)


def test_a_cpu_is_not_told_to_get_a_qualifier(explain):
    assert "@max_inner_dims" not in explain(EXAMPLES / "registers.okl", "-m", "Serial")


@pytest.mark.parametrize("as_module", [False, True])
def test_a_stored_verdict_is_shown_for_the_same_build_alone(explain, serial, empty_cache, tmp_path, as_module):
    assert "No result is stored" in " ".join(explain(SQUARE, "-m", "Serial", "-k", "autotune: true").split())
    path, props = tmp_path / "k.okl", {"autotune": True}
    kernel = serial.build_module(path, props).k if as_module else serial.build_kernel(path, "k", props)
    x, y = np.ones(2**14, "f"), np.empty(2**14, "f")
    for _ in range(200):
        kernel(len(x), 0, x, y)
    (contest,), (stored,) = kernel.info[0]["contests"], kernel.info[0]["measured"]
    assert contest["winner"] is not None and stored["device"] == serial.name
    assert [stored[key] for key in ("tiles", "variant", "gain")] == [[64, 127], contest["variant"], contest["gain"]]

    assert explain(path, "--json", "-m", "Serial", "-k", "autotune: true")[0]["measured"] == [stored]
    text = " ".join(explain(path, "-m", "Serial", "-k", "autotune: true").split())
    assert "What was measured" in text and "64 to 127 tiles" in text and "No result" not in text
    assert (f"{stored['gain']:.2f} times the speed" if contest["winner"] else "no variant beat") in text
    assert explain(path, "--json", "-m", "Serial", "-k", "autotune: true", "-D", "OTHER")[0]["measured"] == []
    assert explain(SQUARE + "\n", "--json", "-m", "Serial", "-k", "autotune: true")[0]["measured"] == []
