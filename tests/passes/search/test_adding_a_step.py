"""A step that is written in one file, and added to the list, is weighed by the search with no other change."""

from dataclasses import replace

import pytest

import okl_py as okl
from okl_py.diagnostics import Declined
from okl_py.passes.compilation import Site
from okl_py.passes.search import recipe, tune
from okl_py.passes.steps.step import OnOffStep
from okl_py.plan import Remark
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from tests.support.stages import before, nest, start


class MultiplyByReciprocal(OnOffStep):
    """`x / 8.0` becomes `x * 0.125`. It is legal since the reciprocal of a power of two is exact."""

    name = "reciprocal"

    def wanted(self):
        return None

    def check(self, setting):
        if not any(map(self._is_division, walk.walk(*self.site.variant.body))):
            raise Declined("it divides by no power of two")

    def rewrite(self, setting):
        def replacement(node):
            if not self._is_division(node):
                return None
            reciprocal = build.literal(1 / node.right.value, node.right.type)
            return replace(node, op="*", left=walk.rewrite(node.left, replacement), right=reciprocal)

        body = walk.rewrite_body(self.site.variant.body, replacement)
        return self.site.with_body(*body), Remark(self.name, True, "divisions are products")

    @staticmethod
    def _is_division(node):
        return isinstance(node, n.Binary) and node.op == "/" and node.type.is_float and node.right.value in (2, 4, 8)


@pytest.fixture(autouse=True)
def _with_the_step(monkeypatch):
    monkeypatch.setattr(recipe, "STEPS", [MultiplyByReciprocal, *recipe.STEPS])


def halving(times):
    body = f"""@shared double s[32]; T{{ s[t] = x[32 * g + t]; }}
        T{{ double v = s[31 - t]; for (int q = 0; q < {times}; ++q) v = v / 2.0 + 3; y[32 * g + t] = v; }}"""
    return nest(body, "const int n, @restrict const double *x, @restrict double *y")


def remark(source):
    (info,) = okl.translate(source, "CUDA").info
    return next(each for each in info["optimizations"] if each["step"] == "reciprocal")


def test_the_search_takes_it_where_the_model_sees_a_gain():
    assert remark(halving(60))["applied"]
    as_written, tuned = okl.translate(halving(60), "CUDA").source.split("_tuned(")
    assert "/ 2.0" in as_written and "* 0.5" in tuned


def test_a_remark_says_why_it_is_not_legal():
    assert remark(halving(60).replace("2.0", "3.0"))["reason"] == "it divides by no power of two"


def test_the_first_contender_has_it():
    compilation = before("tune", start(halving(60)))
    (kernel,) = compilation.kernels
    site = Site(compilation, kernel, kernel.nests[0], kernel.nests[0].variants[0])
    _, properties = next(tune.contenders(site))
    assert properties["reciprocal"]
