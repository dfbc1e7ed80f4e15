"""`okl run --check`."""

import codecs

import pytest

from okl_py.cli import main
from tests.occa.conftest import arrays

pytestmark = pytest.mark.long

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


def summary(result):
    """The lines of the summary, with single spaces between their cells."""
    return [" ".join(line.split()) for line in result.stderr.partition("okl run: check")[2].splitlines()[1:]]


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
def test_a_fault_names_its_line_and_fails_the_run_at_its_end(program, words, report):
    program.write(FAULTS)
    result = program.run(f"{words} 4 [9:2:4] [4] copy()", "--check", check=False)
    assert (result.returncode, arrays(result)[-1]) == (1, [2, 3, 4, 5])
    assert f"{program.folder}/k.okl:{report}" in result.stderr


def test_a_read_of_unwritten_memory_is_reported_once_and_fails_the_run_at_its_end(program):
    program.write(FAULTS)
    written_first = program.run("4 [4] [4?] copy()", "--check")
    assert arrays(written_first)[1] == [0, 1, 2, 3]
    assert summary(written_first) == [
        "Checked 1 launch of 1 kernel: 0 errors, 0 warnings, 0 suppressed. No kernel ran unchecked."
    ]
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


EVERY_KIND = """typedef struct { double inner[2], after; } Triple;
@kernel void all(const int zero, double *y, Triple *triples, double *absent, double *out) {
  for (int b = 0; b < 1; ++b; @outer) {
    @shared double s[2][2];
    @exclusive double mine, pair[2];
    for (int i = 0; i < 4; ++i; @inner) {
      double own[2] = {1, 1};
      y[i + 2] = 50;
      triples[0].inner[2 + i] = 50;
      absent[i] = 50;
      own[2 + i] = 50;
      pair[1000000 * (i + 1)] = 50;
      s[0][i] = 10 + i;
      s[1][2 + i] = 50;
      *(double *) ((char *) (y + i / 2) + 1) = 50;
      const double unused = mine;
      const int quotient = 8 / zero;
      out[4] = i;
      if (i) { @barrier; }
      out[i] = own[0] + own[1] + own[-1 - i] + y[-1 - i];
    }
    for (int i = 0; i < 4; ++i; @inner) out[i] += s[i / 2][i % 2];
  }
}"""


def test_the_check_survives_every_kind_of_finding_and_no_stray_access_lands(program):
    program.write(EVERY_KIND)
    result = program.run("x3 0 [8:2:3] [3] null [5] all()", "--check", check=False)
    assert (result.returncode, arrays(result)) == (1, [[0, 1, 2, 3, 50, 5, 6, 7], [0, 1, 2], [12, 13, 14, 15, 3]])
    errors = {
        "out-of-bounds": (8, 9, 11, 12, 14, 20, 20),
        "bad-pointer": (10,),
        "misaligned-access": (15,),
        "unwritten-data": (16,),
        "division-by-zero": (17,),
        "race": (18,),
        "divergent-barrier": (19,),
    }
    heading, *rows, warning, totals = summary(result)
    assert heading == "launches severity kind place kernels"
    assert sorted(rows) == sorted(f"3 error {kind} k.okl:{line} all" for kind in errors for line in errors[kind])
    assert warning == "3 warning across-rows k.okl:13 all"
    assert totals == "Checked 3 launches of 1 kernel: 13 errors, 1 warning, 0 suppressed. No kernel ran unchecked."
    assert result.stderr.count(": error: all: ") == 13
    assert "k.okl:18:7: note: the iteration (b = 0, i = 0) writes it here" in result.stderr


def test_a_loop_that_would_never_end_among_stray_reads_is_stopped(stand_in):
    stand_in.write("""@kernel void seek(double *x) {
      for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) { long at = 0; while (x[at] != 7) ++at; x[0] = at; }
    }""")
    result = stand_in.run("[2] seek()", "--check", check=False)
    assert (result.returncode, arrays(result)) == (1, [])
    assert "seek: one block makes errors without end" in result.stderr
    assert summary(result)[1] == "1 error out-of-bounds k.okl:2 seek"


SHARED_HELPER = """double at(const double *x, int i) { return x[i]; }
@kernel void first(double *x) { for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) x[0] = at(x, 5); }
@kernel void second(double *x) { for (int i = 0; i < 1; ++i; @tile(1, @outer, @inner)) x[0] = at(x, FAR); }"""
CALLS_OF_HELPER = "defines/FAR=6 [1] first() [9] first() [1] second() defines/FAR=7 [1] second()"


def test_findings_are_grouped_by_place_across_kernels_and_builds(stand_in):
    stand_in.write(SHARED_HELPER)
    result = stand_in.run(CALLS_OF_HELPER, "--check", check=False)
    assert result.stderr.count("out of bounds") == 1
    assert summary(result)[1] == "3 error out-of-bounds k.okl:1 first, second"


def test_suppressions(stand_in):
    stand_in.write(SHARED_HELPER)

    def outcome(data):
        (stand_in.folder / "known").write_bytes(data)
        settings = stand_in.exported("--check", "--suppressions", "known")
        (stand_in.folder / "known").unlink()
        result = stand_in.alone(CALLS_OF_HELPER, env=settings, check=False)
        return result.returncode, "out of bounds" in result.stderr, summary(result)[-1].split(": ")[1].split(".")[0]

    suppressed = 0, False, "0 errors, 0 warnings, 1 suppressed"
    text = "race *\r\n\r\n# Harmless, says René.\r\nout-of-bounds\tk.okl:1  # It is dropped.\r\n"
    for data in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16"), text.encode("latin-1")):
        assert outcome(data) == suppressed
    assert outcome(f"* '{stand_in.folder.name}/*.okl'".encode()) == suppressed
    assert outcome(b"out-of-bounds * fir*") == (1, True, "1 error, 0 warnings, 1 suppressed")
    near_misses = b"race k.okl:1\nout-of-bounds k.okl:11\nout-of-bounds .okl\nout-of-bounds k.okl:1 firs"
    assert outcome(near_misses) == (1, True, "1 error, 0 warnings, 0 suppressed")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("races k.okl", "known:2: 'races' is not a kind of finding; did you mean 'race'?"),
        ("out of bounds k.okl:3", "did you mean 'out-of-bounds'?"),
        ("k.okl:3", "the kinds are *, across-rows, bad-pointer"),
        ("race", "known:2: expected 'KIND FILE[:LINE] [KERNEL]'"),
        ("race k.okl:3:7", "'k.okl:3:7' is not a place"),
        ("race k.okl a,b", "'a,b' is not the name of a kernel"),
        ("race 'my file.okl", "a quote is not closed"),
        ("race a|b.okl", "cannot hold '|'"),
        pytest.param("race k.okl\n" * 10_000, "too many suppressions", id="long"),
    ],
)
def test_a_bad_suppression_is_an_error_before_the_program_starts(line, message, tmp_path, capsys):
    (path := tmp_path / "known").write_text(f"# A comment\n{line}")
    assert main(["run", "--check", "--suppressions", str(path), "--env"]) == 1
    assert message in capsys.readouterr().err


RACE_FOR_A_VARIABLE = """@kernel void scan(double *x) {
  for (int b = 0; b < 1; ++b; @outer) {
    double sum = 0;
    for (int t = 0; t < 8; ++t; @inner) { sum += t; x[t] = sum; }
  }
}"""


def test_a_file_that_is_refused_for_a_race_fails_the_run(program):
    program.write(FAULTS)
    program.write(RACE_FOR_A_VARIABLE, "racy.okl")
    program.write("race racy.okl", "known")
    words = "1 [1] [1] copy() @racy.okl [8] scan()"
    for _ in ("cold", "warm"):
        result = program.run(words, "--check", check=False)
        assert (result.returncode, result.stderr.count("may hold a value from another iteration")) == (1, 1)
        assert summary(result)[1:4:2] == ["refused error race racy.okl:4 scan", "1 scan racy.okl translated by OCCA"]
    assert program.run(words, "--check", "--suppressions", "known").stderr.count("may hold a value") == 0


def test_the_summary_names_the_kernels_that_ran_unchecked(program):
    program.write(FAULTS)
    program.write('extern "C" void fast() {}\nextern "C" void idle() {}', "native.c")
    result = program.run("1 [1] [1] copy() @native.c native x0 idle() x2 fast() fast()", "--check")
    assert summary(result) == [
        "calls unchecked kernel file why",
        "3 fast native.c native",
        "Checked 1 launch of 1 kernel: 0 errors, 0 warnings, 0 suppressed. 1 kernel ran unchecked.",
    ]


def test_a_kernel_from_a_binary_is_unchecked_unless_the_binary_is_ours(real):
    real.write(FAULTS)
    real.write('extern "C" void fast() {}', "native.c")
    result = real.run("binary 1 [1] [1] copy() @native.c native fast()", "--check")
    assert summary(result)[1:] == [
        "1 fast binary from a binary",
        "Checked 1 launch of 1 kernel: 0 errors, 0 warnings, 0 suppressed. 1 kernel ran unchecked.",
    ]
