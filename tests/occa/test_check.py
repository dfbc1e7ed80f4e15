"""`okl run --check`."""

import pytest

from tests.occa.conftest import arrays

FAULTS = """@kernel void copy(const int n, const double *x, double *y) {
  for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) {
    y[i] = x[i];
  }
}
@kernel void set(const int step, double *y) {
  for (int i = 0; i < 4; ++i; @tile(4, @outer, @inner)) y[0] = step * i;
}
@kernel void add(const int n, const double *x, double *y) {
  for (int i = 0; i < n; ++i; @tile(4, @outer, @inner)) {
    if (i % 2) y[i] = 1;
    y[i] += x[i];
  }
}
@kernel void spill(double *y) {
  for (int b = 0; b < 1; ++b; @outer) {
    @shared double s[4];
    for (int i = 0; i < 3; ++i; @inner) s[i] = 1;
    for (int i = 0; i < 4; ++i; @inner) y[i] = s[i];
  }
}"""


@pytest.mark.parametrize(
    ("words", "report"),
    [
        (
            "5 [9:2:4] [5] copy()",
            "3:12: error: copy: out of bounds: the iteration (i = 4) reads x[4], but 'x' has 4 el",
        ),
        ("1 [1] set()", "7:57: error: set: race: the iteration (i = 1) writes y[0]"),
        ("1 null [1] copy()", "3:12: error: copy: bad pointer"),
    ],
    ids=["slice", "race", "null"],
)
def test_a_fault_names_its_line_and_ends_the_program(program, words, report):
    program.write(FAULTS)
    result = program.run(f"4 [9:2:4] [4] copy() {words}", "--check", check=False)
    assert (result.returncode, arrays(result)[1:]) == (1, [[2, 3, 4, 5]])
    assert f"{program.folder}/k.okl:{report}" in result.stderr


def test_a_read_of_unwritten_memory_is_reported_once_and_fails_the_run_at_its_end(program):
    program.write(FAULTS)
    written_first = program.run("4 [4] [4?] copy()", "--check")
    assert (arrays(written_first)[1], written_first.stderr) == ([0, 1, 2, 3], "")
    result = program.run("4 [4] [4?] add() 4 [4] [4?] add() [4] spill() 2 [2?] [2] copy()", "--check", check=False)
    assert result.returncode == 1
    assert arrays(result)[3] == pytest.approx([0, 2, 2, 4])
    assert [line.partition("k.okl:")[2] for line in result.stderr.splitlines() if "unwritten data" in line] == [
        "12:5: error: add: unwritten data: the iteration (i = 0) updates y[0], which nothing has written yet",
        "19:48: error: spill: unwritten data: the iteration (b = 0, i = 3) reads s[3], which nothing has written yet",
        "3:12: error: copy: unwritten data: the iteration (i = 0) reads x[0], which nothing has written yet",
    ]


def test_a_race_of_equal_values_is_a_warning(stand_in):
    stand_in.write(FAULTS)
    assert stand_in.run("0 [1] set() 0 [1] set()", "--check").stderr.count("warning: set: race of equal values") == 1


def test_a_check_of_nothing_fails(stand_in):
    stand_in.write(FAULTS)
    on_gpu, idle = (stand_in.run(words, "--check", mode="CUDA", check=False) for words in ("1 [1] set()", ""))
    assert (on_gpu.returncode, idle.returncode) == (1, 1)
    assert "--check needs the program's Serial or OpenMP mode, but it builds for CUDA" in on_gpu.stderr
    assert "error: no kernel was built by okl_py: the program did not ask" in idle.stderr
