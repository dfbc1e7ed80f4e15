"""OCCA's search paths, variables and libraries in paths, and its own properties."""

import numpy as np
import pytest

import okl_py as okl
from okl_py.config.options import Options
from okl_py.config.properties import flatten
from tests.support import toolchains
from tests.support.shapes import on_device

FILL = on_device("v = FILL;")


def result(kernel):
    out = np.zeros(1, np.int32)
    kernel(1, out)
    return out[0]


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Two folders, whose `fill.h` and `k.okl` give 1111 and 2222."""
    monkeypatch.chdir(tmp_path)
    for value in ("1111", "2222"):
        (tmp_path / value).mkdir()
        (tmp_path / value / "fill.h").write_text(f"#define FILL {value}\n")
        (tmp_path / value / "k.okl").write_text(f'#include "fill.h"\n{FILL}')
    return {1111: tmp_path / "1111", 2222: tmp_path / "2222"}


@pytest.mark.parametrize(
    ("variable", "head", "props"),
    [
        ("OCCA_INCLUDE_PATH", '#include "fill.h"', {}),
        ("OCCA_INCLUDE_PATH", "#include <fill.h>", {"okl/include_paths": ["1111"]}),
        ("OCCA_INCLUDE_PATH", "", {"includes": ["fill.h"]}),
        ("PLACE", '#include "${PLACE}/fill.h"', {}),
        ("PLACE", '#include "$PLACE/fill${NOTHING_SET}.h"', {}),
        ("HOME", '#include "~/fill.h"', {}),
        ("PLACE", "", {"includes": ["${PLACE}/fill.h"]}),
        ("PLACE", '#include "fill.h"', {"okl/include_paths": ["${PLACE}"]}),
        ("PLACE", '#include "occa://solver/fill.h"', {"okl/libraries/solver": "${PLACE}"}),
        ("PLACE", "", {"includes": "occa://solver/fill.h", "okl": {"libraries": {"solver": "${PLACE}"}}}),
    ],
)
def test_an_include_and_the_cache_follow_the_environment(variable, head, props, folders, serial, monkeypatch, capsys):
    for value in (1111, 2222, 1111):
        monkeypatch.setenv(variable, str(folders[value]))
        assert result(serial.buildKernelFromString(f"{head}\n{FILL}", "k", props | {"verbose": True})) == value
        assert okl.translate(f"{head}\n{FILL}", "CUDA", props).includes == [str(folders[value] / "fill.h")]
    assert "loaded from the cache" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("path", ["k.okl", "${PLACE}/k.okl", "occa://solver/k.okl"])
def test_a_kernels_file_follows_the_environment(path, folders, serial, monkeypatch):
    props = "{okl: {libraries: {solver: '${PLACE}'}}}"
    for value, folder in folders.items():
        monkeypatch.setenv("PLACE", str(folder))
        monkeypatch.setenv("OCCA_KERNEL_PATH", f"absent::{folder}:{folders[1111]}")
        assert result(serial.buildKernel(path, "k", props)) == value
        assert f"v = {value};" in okl.translate_file(path, "CUDA", props).source
    toolchains.okl_command("translate", path, "-k", props, "-o", "k.cpp", "--depfile", "k.d")
    assert str(folder / "k.okl") in (folder.parent / "k.d").read_text()
    assert "built k" in toolchains.okl_command("compile", path, "-k", props, "-m", "Serial").stdout
    assert "_occa_k_0" in toolchains.okl_command("explain", path, "-k", props, "-m", "Serial").stdout


def test_a_folder_may_have_a_dollar_in_its_name(folders):
    folder = folders[1111].rename("$unset_name")
    assert "1111" in okl.translate_file(folder / "k.okl", "CUDA").source
    assert "1111" in okl.translate(FILL, "CUDA", {"includes": [folder / "fill.h"]}).source


def test_an_unknown_library_is_named():
    with pytest.raises(okl.TranslationError, match=r":1:10: error: .*'okl/libraries/solver'"):
        okl.translate('#include "occa://solver/fill.h"', "CUDA")


@pytest.mark.parametrize("props", [{"defines/ FILL": 4321}, {"defines": {"FILL": 1, "\tFILL ": 4321}}])
def test_spaces_around_the_name_of_a_define_are_dropped(props):
    assert "v = 4321;" in okl.translate(FILL, "CUDA", props).source


OCCAS = """{hash: 'a1', vendor: 1, build: {date: 'today'}, silent: true, header: [], flags: {}, include_paths: [],
    kernel: {include_occa: false, link_occa: false, verbose: false}, memory: {host: true}, arch: {major: 8, minor: 6},
    hipcc_compiler_flags: '-DON_HIP --offload-arch=gfx1100', compiler_linker_flags: '-lm', compiler_env_script: '',
    okl: {validate: true, restrict: 'restrict'}, extensions: {cl_khr_fp16: true, cl_khr_fp64: true}}"""


def test_occas_properties_have_their_meaning_on_their_own_mode():
    options = {mode: Options.parse(OCCAS, mode) for mode in ("CUDA", "HIP", "Serial", "SYCL")}
    assert options == {
        "CUDA": Options(arch="sm_86"),
        "HIP": Options(arch="gfx1100", compiler_flags=("-DON_HIP",), defines=(("ON_HIP", "1"),)),
        "Serial": Options(compiler_flags=("-lm",)),
        "SYCL": Options(),
    }
    source = okl.translate(on_device(""), "OpenCL", OCCAS).source
    assert "EXTENSION cl_khr_fp16 : enable" in source and "fp64" not in source


def test_a_device_takes_occas_properties(serial):
    device = okl.Device(flatten(OCCAS) | {"mode": "Serial", "kernel/defines/FILL": 7})
    assert result(device.buildKernelFromString(FILL, "k")) == 7


def test_the_most_particular_property_wins(serial):
    layers = ["kernel", "kernel/modes/Serial", "modes/Serial/kernel"]
    props = {"mode": "Serial", "modes/CUDA/kernel/defines/FILL": -1, "modes/CUDA/device_id": 9}
    for value, layer in enumerate(layers):
        props = {f"{layer}/defines/FILL": value} | props
        assert result(okl.Device(props).buildKernelFromString(FILL, "k")) == value
    assert result(okl.Device(props).buildKernelFromString(FILL, "k", {"defines/FILL": 3})) == 3


def test_a_slip_among_properties_still_warns():
    with pytest.warns(okl.OklWarning, match="did you mean 'okl/include_paths'"):
        okl.translate(on_device(""), "CUDA", {"include_paths": ["."]})
    with pytest.warns(okl.OklWarning, match="unknown device property 'device_di'"):
        okl.Device({"mode": "Serial", "modes/Serial/device_di": 0})
