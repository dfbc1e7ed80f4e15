"""Cutting rows apart may keep a variable for each position in one copy of a body, and leave it plain in another."""

from dataclasses import replace

from okl_py.backends.okl.printer import statements_as_okl
from okl_py.passes.compilation import Site
from okl_py.passes.lower.cpu import lower_to_loops
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from tests.support.stages import before, nest, start


def test_each_declaration_gets_storage_of_its_own_shape():
    compilation = before("loops", start(nest("X{ int v = x; v += 1; a[8 * g + x] = v; }"), "Serial"))
    (kernel,) = compilation.kernels
    site = Site(compilation, kernel, kernel.nests[0], kernel.nests[0].variants[0])
    (plain,) = site.loop.body
    declaration, *rest = plain.body
    kept = replace(declaration, init=None, axes=(0,))
    cut = replace(plain, body=(build.assign(build.variable(declaration.symbol), declaration.init), *rest))
    tile = walk.with_body(site.loop, (n.Block(plain.span, (kept, cut)), plain))
    text = statements_as_okl(lower_to_loops(site.at(site.with_body(*site.variant.body[:-1], tile))).body)
    lines = [line.strip() for line in text.splitlines() if "v" in line]
    assert lines[:4] == ["int v[8];", "v[lane_x] = x;", "v[lane_x] += 1;", "a[8 * g + x] = v[lane_x];"]
    assert lines[4:] == ["int v = x;", "v += 1;", "a[8 * g + x] = v;"]
