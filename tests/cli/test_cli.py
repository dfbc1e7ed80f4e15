import json
import sys

import pytest

import okl_py as okl
from okl_py.cli import main
from tests.support import toolchains

EXAMPLES = toolchains.ROOT / "examples"
SIZED = """#include "size.h"
@kernel void k(int *x) { for (int i = 0; i < 9; ++i; @tile(A * B * C, @outer, @inner)) x[i] = 0; }"""


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


def test_occas_flags(cli, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers/size.h").write_text("#define A 2")
    (tmp_path / "k.okl").write_text(SIZED)
    flags = "-I", tmp_path / "my headers", "-D", "B=3", "-k", "{defines: {C: 5}}"
    status, out, _ = cli("translate", "-m", "cuda", "-v", *flags, tmp_path / "k.okl")
    assert status == 0 and "__launch_bounds__(30)" in out
    assert json.loads(out.splitlines()[0].removeprefix("//"))["mode"] == "CUDA"


def test_standard_input_and_a_light_start():
    text = (EXAMPLES / "add.okl").read_text()
    for _ in range(2):  # The first run may build the grammar's tables.
        result = toolchains.run(
            sys.executable, "-X", "importtime", "-m", "okl_py", "translate", "-m", "OPENCL", "-", input=text
        )
    assert "reqd_work_group_size(256,1,1)" in result.stdout
    assert not {"numpy", "lark", "cupy", "pyopencl"} & {line.split()[-1] for line in result.stderr.splitlines()}


def test_several_files_go_into_a_folder(cli, tmp_path):
    assert cli("translate", "-m", "hip", EXAMPLES / "add.okl", EXAMPLES / "matmul.okl", "-o", tmp_path)[0] == 0
    assert (tmp_path / "matmul.hip").read_text() == okl.translate_file(EXAMPLES / "matmul.okl", "HIP").source
    assert (tmp_path / "add.hip").exists()


def test_a_fault_gives_a_caret_and_leaves_the_outputs_alone(tmp_path):
    (tmp_path / "bad.okl").write_text("@kernel void k(int *x) {\n  x[0] = = 1;\n}")
    (tmp_path / "add.cpp").write_text("precious")
    result = toolchains.okl_command("translate", EXAMPLES / "add.okl", "bad.okl", "-o", ".", cwd=tmp_path, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "bad.okl:2:10: error: expected an expression before '='\n  x[0] = = 1;\n         ^\n"
    assert {path.name: path.stat().st_size for path in tmp_path.glob("*.cpp")} == {"add.cpp": 8}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["translate", "absent.okl"], 1, "error: cannot read 'absent.okl'"),
        (["translate", "-k", "{a: }", "k.okl"], 1, "<properties>:1:5: error: expected a value"),
        (["translate", "-o", "k.okl", "k.okl"], 1, "is one of the inputs"),
        (["translate", "-o", "absent/k.cpp", "k.okl"], 1, "cannot write"),
        (
            ["translate", "-k", "launch_bound: 256", "k.okl"],
            0,
            "warning: unknown property 'launch_bound'; did you mean",
        ),
        (["compile", "-m", "serial", "k.okl", "addVector"], 1, "did you mean 'addVectors'"),
        (["compile", "-m", "sycl", "k.okl"], 1, "for translation only"),
        (["translate", "-m", "cude", "k.okl"], 2, "did you mean 'CUDA'"),
        (["translate"], 2, "required: FILE"),
        ([], 2, "required: COMMAND"),
    ],
)
@pytest.mark.filterwarnings("default::okl_py.OklWarning")
def test_exit_status(cli, tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.okl").write_text((EXAMPLES / "add.okl").read_text())
    result = cli(*arguments)
    assert result[0] == status and message in result[2]


def test_colour_only_on_a_terminal(cli, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b[" not in cli("translate", "absent.okl")[2]
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\x1b[1;31merror:" in cli("translate", "absent.okl")[2]


def test_the_small_commands(cli, serial, empty_cache):
    assert cli("version")[1] == f"{okl.__version__}\n"
    assert "Serial" in cli("modes")[1].split()
    assert f"Serial   {serial.name}" in cli("info")[1]
    assert f"OKL_CACHE_DIR   {empty_cache}" in cli("env")[1]


def test_explain_names_what_prevents_a_qualifier(cli):
    (nest,) = json.loads(cli("explain", "--json", "-m", "opencl", EXAMPLES / "registers.okl")[1])
    assert (nest["grid"], nest["block"], nest["qualifier"]) == (["groups", "1", "1"], ["width", "1", "1"], None)
    assert "registers.okl:7:5 depends on 'width'" in nest["reason"] and "@max_inner_dims" in nest["reason"]


def test_explain_shows_barriers_and_the_schedule():
    flags = "-m", "hip", "-k", "swizzle: 4, persistent: true"  # It loads hipRTC, which this process must not.
    out = " ".join(toolchains.okl_command("explain", *flags, EXAMPLES / "matmul.okl").stdout.split())
    assert "grid ((N + 15) / 16) x ((M + 15) / 16) block 16 x 16 qualifier __launch_bounds__(256)" in out
    assert "shared 2,048 bytes" in out and "matmul.okl:19:9: 'a' is written, then read" in out
    assert "persistent blocks, bands of up to 4, walking along the shorter side" in out


def test_explain_shows_what_a_qualifier_buys(cli):
    toolchains.compile_cuda("")
    (nest,) = json.loads(cli("explain", "--json", "-k", "launch_bounds: 1024", EXAMPLES / "registers.okl")[1])
    qualified, bare = nest["resources"], nest["resources_without_qualifier"]
    assert (qualified["registers"], qualified["occupancy"]) == (64, 0.5) and qualified["spill_bytes"] > 0
    assert bare["registers"] > 96 and (bare["spill_bytes"], bare["occupancy"]) == (0, 0)
