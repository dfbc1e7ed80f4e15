"""Single passes, on nests that are built from text and compared as text."""

import pickle
from dataclasses import replace

import pytest

import okl_py as okl
from okl_py import pipeline
from okl_py.passes.compilation import FixedShape, each_variant
from okl_py.translation.inspection import as_text
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree.simplify import simplify
from okl_py.tree.verify import MalformedTree
from tests.support import toolchains
from tests.support.stages import after, before, expected, from_stage, nest, printed, start


def rewriting(replacement):
    return each_variant(lambda site: site.with_body(*walk.rewrite_body(site.variant.body, replacement)))


def test_axes_are_numbered_from_the_inside():
    assert printed(after("axes", start(nest("YX{ a[x] = y; }")))) == expected("""
        for (int g = 0; g < n; ++g; @outer(0)) {
          for (int y = 0; y < 4; ++y; @inner(1)) {
            for (int x = 0; x < 8; ++x; @inner(0)) {
              a[x] = y;
            }
          }
        }""")


def test_a_write_between_loops_gets_one_position():
    assert printed(after("wrap", start(nest("T{ a[t] = 1; } b[g] = 2;")))) == expected("""
        for (int g = 0; g < n; ++g; @outer(0)) {
          for (int t = 0; t < 32; ++t; @inner(0)) {
            a[t] = 1;
          }
          for (int position = 0; position < 1; ++position; @inner(0)) {
            b[g] = 2;
          }
        }""")


def test_a_rewritten_definition_gets_its_barrier():
    def reversed_index(node):
        if isinstance(node, n.Declare) and node.symbol.name == "j":
            return replace(node, init=build.subtract(build.literal(31), node.init))

    planned = before("barriers", start(nest("@shared int s[32]; T{ s[t] = t; } T{ const int j = t; a[t] = s[j]; }")))
    barriers = from_stage("barriers")[:1]
    assert "@barrier" not in printed(pipeline.run(planned, stages=barriers))
    assert printed(pipeline.run(rewriting(reversed_index)(planned), stages=barriers)) == expected("""
        for (int g = 0; g < n; ++g; @outer(0)) {
          @shared int s[32];
          for (int t = 0; t < 32; ++t; @inner(0)) {
            s[t] = t;
          }
          @barrier;  // 's' is written, then read, perhaps by another thread
          for (int t = 0; t < 32; ++t; @inner(0)) {
            const int j = 31 - t;
            a[t] = s[j];
          }
        }""")


def test_a_loop_is_cut_at_its_barrier():
    source = nest(
        "@shared int s[32]; T{ const int i = 32 * g + t; int v = a[i]; s[t] = v; @barrier; a[i] = v - s[0]; }"
    )
    assert printed(after("fission", start(source))) == expected("""
        for (int g = 0; g < n; ++g; @outer(0)) {
          @shared int s[32];
          {
            @exclusive int v;
            for (int t = 0; t < 32; ++t; @inner(0)) {
              const int i = 32 * g + t;
              v = a[i];
              s[t] = v;
            }
            @barrier;
            for (int t = 0; t < 32; ++t; @inner(0)) {
              const int i = 32 * g + t;
              a[i] = v - s[0];
            }
          }
        }""")


def test_later_steps_see_what_specialising_folds():
    body = """@shared int s[64];
      for (int t = 0; t < w; ++t; @inner) s[t] = 1;
      for (int t = 0; t < w; ++t; @inner) {
        int r[32]; const int m = w / 2; for (int k = 0; k < m; ++k) r[k] = s[w + t]; }"""
    generic = start(nest(body, "const int n, const int w"))
    width = generic.kernels[0].host.parameters[1]
    assert "@barrier" in printed(after("unroll", generic))
    fixed = replace(generic, fixed=FixedShape("_occa_k_0", (8, 1, 1), {width: 8}))
    assert printed(after("unroll", fixed)) == expected("""
        for (int g = 0; g < n; ++g; @outer(0)) {
          @shared int s[64];
          for (int t = 0; t < 8; ++t; @inner(0)) {
            s[t] = 1;
          }
          for (int t = 0; t < 8; ++t; @inner(0)) {
            int r[32];
            const int m = 4;
            #pragma unroll
            for (int k = 0; k < m; ++k) {
              r[k] = s[8 + t];
            }
          }
        }""")


@pytest.mark.parametrize(
    ("written", "simple"),
    [
        ("256 / 2 + t", "128 + t"),
        ("(t + 0 * 35) * 1", "t"),
        ("(long) (long) t + (long) n", "(long) t + n"),
        ("(int) (long) t", "t"),
        ("1 > 2 ? g : t", "t"),
        ("(long) (char) t", "(long) (char) t"),
        ("(long) (unsigned) t", "(long) (unsigned int) t"),
        ("t + 0u", "t + 0u"),
        ("t / 1.0 + 1.0 / 3", "t / 1.0 + 1.0 / 3"),
        ("t / (1 - 1) + 0 * a[32 * g + t]++", "t / 0 + 0 * a[32 * g + t]++"),
    ],
)
def test_the_simplifier(written, simple):
    planned = after("plan", start(nest(f"T{{ b[t] = {written}; }}")))
    assert f"b[t] = {simple};" in printed(each_variant(lambda s: s.with_body(*simplify(s.variant.body)))(planned))


EVERYTHING = """typedef struct { const int *from; int *to; } Pair;
int twice(const int *p) { int copy[2] = {*p, 1 + 1}; return copy[0] * copy[1]; }
@kernel void k(const int n, const bool flag, @restrict const int *a, @restrict int *b) {
  int width = 8;
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) b[i] = a[i];
  for (int g = 0; g < n; ++g; @outer) {
    @shared int s[8];
    int scratch;
    for (int t = 0; t < width; ++t; @inner) {
      const Pair pair = {a + t, s + t};
      scratch = twice(pair.from);
      *pair.to = scratch;
      @barrier;
      if (flag) @atomic b[g] += s[7 - t] + scratch;
    }
  }
}"""


@pytest.mark.parametrize("mode", ["CUDA", "OpenCL", "OpenMP", "Check"])
def test_compiling_twice_leaves_the_program_untouched(mode):
    program = start(EVERYTHING, mode)
    functions = [kernel.host for kernel in program.kernels]
    assert functions[0].span.position.line == 3  # A source finds its lines when first asked.
    untouched = pickle.dumps(functions)
    first, second = (as_text(pipeline.run(replace(program, _facts={}))) for _ in range(2))
    assert first == second
    assert pickle.dumps(functions) == untouched


def test_the_verifier_runs_after_every_pass():
    def without_declarations(node):
        return n.Block(node.span, ()) if isinstance(node, n.Declare) else None

    faulty = replace_stage("unroll", rewriting(without_declarations))
    with pytest.raises(MalformedTree, match="after the pass 'unroll'"):
        pipeline.run(start(nest("T{ const int j = t; a[j] = 1; }")), stages=faulty)


SHORT_LOOP = "for (int t = 0; t < 8; ++t; @inner)"
NESTED_TILES = "".join(f"for (int {name} = 0; {name} < n; ++{name}; @tile(4, @outer, @inner))" for name in "ji")


@pytest.mark.parametrize(
    ("stage", "mode", "body"),
    [
        ("outermost", "CUDA", f"{NESTED_TILES} a[n * (n * g + j) + i] = 1;"),
        ("fission", "CUDA", f"T{{ b[32 * g + t] = 1; }} {SHORT_LOOP} {{ a[8 * g + t] = 1; @barrier; }}"),
        ("fission", "Serial", "T{ a[32 * g + t] = 1; @barrier; }"),
        ("loops", "Serial", "T{ a[32 * g + t] = 1; }"),
    ],
)
def test_a_stage_that_does_nothing_breaks_its_promise(stage, mode, body):
    pipeline.run(start(nest(body), mode))
    with pytest.raises(MalformedTree, match=f"after the pass '{stage}'"):
        pipeline.run(start(nest(body), mode), stages=replace_stage(stage, lambda compilation: compilation))


def test_the_users_barrier_may_stay_in_a_loop_that_every_thread_enters():
    source = nest("T{ if (n) goto over; a[32 * g + t] = 1; over: @barrier; b[32 * g + t] = 1; }")
    lines = printed(after("fission", start(source))).splitlines()
    assert "    @barrier;" in lines and sum("@inner" in line for line in lines) == 1


def replace_stage(name, run):
    return [stage._replace(run=run) if stage.name == name else stage for stage in pipeline.STAGES]


def test_print_after_goes_to_standard_error():
    path = toolchains.ROOT / "examples/matmul.okl"
    one, every = (
        toolchains.okl_command("translate", "-m", "cuda", "--print-after", p, path) for p in ("barriers", "all")
    )
    assert one.stdout == every.stdout == okl.translate_file(path, "CUDA").source
    assert [plan.block for plan in okl.translate(one.stderr, "CUDA").plans] == [(16, 16, 1)]
    headings = [line for line in every.stderr.splitlines() if line.startswith("// After")]
    assert headings == [f"// After {stage.name}" for stage in pipeline.STAGES]
    wrong = toolchains.okl_command("translate", "--print-after", "barrier", path, check=False)
    assert wrong.returncode == 2 and "did you mean 'barriers'" in wrong.stderr


def test_each_step_leaves_a_remark():
    (info,) = okl.translate(nest("T{ int r[4]; for (int k = 0; k < 4; ++k) r[k] = k; b[a[t]] = r[1]; }"), "CUDA").info
    remarks = {remark["step"]: (remark["applied"], remark["reason"]) for remark in info["optimizations"]}
    assert remarks["specialize"] == (False, "its block is constant already")
    assert remarks["unroll"][0] and remarks["unroll"][1].endswith(info["unrolled"][0])
    assert not remarks["vectorize"][0] and info["vectorized"] == f"no, because {remarks['vectorize'][1]}"


def test_helpers_that_call_each_other_twice_take_no_exponential_time():
    calls = "int *u = *p, *v = *q; f#(&u, q); f#(p, &v); f#(*u ? p : &v, q);"
    helpers = "void f0(int **p, int **q) { **p = **q; }" + "".join(
        f"void f{at + 1}(int **p, int **q) {{ {calls.replace('#', str(at))} }}" for at in range(30)
    )
    source = nest("@shared int s[32]; T{ int *own = s + t; f30(&own, &own); } T{ a[t] = s[0]; }", before=helpers)
    assert printed(after("barriers", start(source))).count("@barrier") == 1


def test_loops_around_barriers_take_no_exponential_time():
    around = "".join(f"for (int q{at} = 0; q{at} < n; ++q{at})" for at in range(60))
    source = nest(f"@shared int s[32]; {around} {{ T{{ s[t] = 1; }} T{{ a[t] = s[31 - t]; }} }}")
    assert printed(after("barriers", start(source))).count("@barrier") == 2
