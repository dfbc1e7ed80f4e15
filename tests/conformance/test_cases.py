import math
import re

import pytest

import okl_py as okl
from okl_py.diagnostics import Source
from tests.support import toolchains
from tests.support.cases import cases
from tests.support.stages import translated_for_runtime

QUALIFIED = re.compile(r"(?:(?:__launch_bounds__|reqd_work_group_size)\(([\d,]+)\)\S* )?void _occa_\w+_\d+\(")


@cases()
def test_gives_the_right_answer(case, device):
    case.run(device)


@cases()
def test_is_translated_for_cuda_as_the_runtime_does_it(case):
    """`okl.translate` holds no contests and measures no trials, so it takes other paths through the search."""
    loadable = translated_for_runtime(Source(str(case.path), case.path.read_text("utf-8")), case.kernel, case.props)
    assert loadable.entries
    assert [entry.symbol for entry in loadable.entries if f" {entry.symbol}(" not in loadable.source] == []


@cases(having="blocks")
@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL"])
def test_has_the_right_qualifier(case, mode):
    def spelt(block):
        return "" if block == "runtime" else ",".join(map(str, block)) if mode == "OpenCL" else str(math.prod(block))

    source = okl.translate_file(case.path, mode, case.props).source
    assert QUALIFIED.findall(source) == [spelt(block) for block in case.spec["blocks"]]


@cases(having="blocks")
def test_nvrtc_takes_the_qualifier(case):
    translation = okl.translate_file(case.path, "CUDA", case.props)
    ptx = toolchains.compile_cuda(translation.source).ptx
    for plan, block in zip(translation.plans, case.spec["blocks"], strict=True):
        head = re.search(rf"\.entry {plan.symbol}\([^{{]*", ptx)[0]
        if block != "runtime" or not plan.bound:
            assert re.findall(r"\.maxntid (\d+)", head) == ([] if block == "runtime" else [str(math.prod(block))])


@cases(having="warning")
def test_gives_its_warning(case):
    with pytest.warns(okl.OklWarning, match=rf"{case.path.name}:\d+:\d+: warning: .*{re.escape(case.spec['warning'])}"):
        okl.translate_file(case.path, "CUDA", case.props)


@cases(having="error_line")
@pytest.mark.parametrize("mode", ["CUDA", "HIP", "OpenCL", "OpenMP", "Serial"])
def test_is_rejected_at_the_right_line(case, mode):
    with pytest.raises(okl.TranslationError, match=rf"{case.path.name}:{case.spec['error_line']}:\d+: error: "):
        okl.translate_file(case.path, mode, case.props)
