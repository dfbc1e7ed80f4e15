"""The code blocks of the README and the manual run, and their links lead somewhere."""

import os
import re
import sys
from pathlib import Path

import pytest

import okl_py as okl
from okl_py.config.options import _READERS
from tests.support import toolchains

ROOT = toolchains.ROOT
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for skipped, kind, text in BLOCK.findall(page.read_text()) if kind == language and not skipped]


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pages_with("python")
def test_python_blocks(page, serial):
    toolchains.run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=ROOT)


@pages_with("sh")
def test_shell_blocks(page, serial, tmp_path):
    (tmp_path / "okl").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m okl_py "$@"\n')
    (tmp_path / "okl").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    for text in blocks(page, "sh"):
        for name in re.findall(r"^(cmake|make) ", text, re.MULTILINE):
            toolchains.program(name)
        toolchains.run("bash", "-ec", text, cwd=ROOT, env={"PATH": path, "TMPDIR": str(tmp_path)})


@pages_with("c")
def test_okl_blocks(page, serial):
    for text in blocks(page, "c"):
        for plan in okl.translate(text, "CUDA").plans:
            assert serial.buildKernelFromString(text, plan.kernel).name == plan.kernel


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_public_name_and_property_is_documented():
    api, properties = ((ROOT / f"docs/{name}.md").read_text() for name in ("api", "properties"))
    classes = okl.Device, okl.Kernel, okl.Memory, okl.Stream, okl.StreamTag, okl.Translation
    names = [*okl.__all__, *(name for cls in classes for name in dir(cls) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"\b{name}\b", api)] == []
    assert [name for name in _READERS if f"`{name}`" not in properties] == []
