"""Builds a nest from text, runs passes on it, and prints what they give."""

import re
import textwrap
from itertools import dropwhile

from okl_py import pipeline
from okl_py.backends.dialects.registry import dialect_for
from okl_py.backends.okl.printer import statements_as_okl
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.passes.compilation import Compilation, Site
from okl_py.passes.search.recipe import STEPS
from okl_py.plan import CompiledKernel
from okl_py.translation.contenders import translate_contenders
from okl_py.translation.one_kernel import translate_kernel
from okl_py.translation.program import read_program
from tests.support import toolchains

_LOOPS = {
    "YX": "for (int y = 0; y < 4; ++y; @inner) for (int x = 0; x < 8; ++x; @inner)",
    "X": "for (int x = 0; x < 8; ++x; @inner)",
    "Y": "for (int y = 0; y < 4; ++y; @inner)",
    "T": "for (int t = 0; t < 32; ++t; @inner)",
}


def nest(body, parameters="const int n, @restrict int *a, @restrict int *b", before=""):
    """A kernel of one nest over g. `T{...}` is an @inner loop over t, and `YX{...}` a nest of two over y and x."""
    body = re.sub(r"\b(YX|X|Y|T)\{", lambda match: f"{_LOOPS[match[1]]} {{", body)
    return f"{before}\n@kernel void k({parameters}) {{ for (int g = 0; g < n; ++g; @outer) {{ {body} }} }}"


def start(text, mode="CUDA", props=None, **fields):
    options = Options.parse(props, mode)
    dialect = dialect_for(mode, options.arch)
    program, _ = read_program(Source("k.okl", text), dialect, options)
    return Compilation(tuple(map(CompiledKernel, program.kernels)), options, dialect.target, **fields)


def from_stage(name):
    return list(dropwhile(lambda stage: stage.name != name, pipeline.STAGES))


def before(name, compilation):
    """What the pass of that name is given."""
    return pipeline.run(compilation, stages=pipeline.STAGES[: -len(from_stage(name))])


def after(name, compilation):
    return pipeline.run(before(name, compilation), stages=from_stage(name)[:1])


def planned_site(text):
    """The first nest of a kernel as soon as it has a plan, for a test of an analysis."""
    compilation = after("plan", start(text))
    kernel = compilation.kernels[0]
    return Site(compilation, kernel, kernel.nests[0], kernel.nests[0].variants[0])


def printed(compilation):
    """The last variant of the last nest."""
    return statements_as_okl(compilation.kernels[0].nests[-1].variants[-1].body)


def expected(text):
    return textwrap.dedent(text).strip() + "\n"


def contender_settings(text, mode="CUDA", kernel="k"):
    """For each contender of a kernel's first nest, the steps that it takes. Nothing is compiled."""
    options, off = Options.parse({"autotune": True}, mode), all_steps_off()
    found = translate_contenders(Source("k.okl", text), kernel, mode, options, None, f"_occa_{kernel}_0", None, 1)
    return ({step: value for step, value in properties.items() if value != off[step]} for _, properties in found)


def translated_for_runtime(source, kernel, props=None):
    """A kernel's `Loadable` as a GPU's `buildKernel` makes it, with contests and with NVRTC to measure trials."""
    options = Options.parse({"autotune": True, "arch": "sm_90", **(props or {})}, "CUDA")
    return translate_kernel(source, kernel, "CUDA", options, None, toolchains.cuda_usage)[0]


def all_steps_off():
    """The properties that turn off each step that the search chooses."""
    return {step.name: step.as_property(step.off) for step in STEPS}
