"""The code of the README and the manual runs, the output that they show is real, and their links lead somewhere.

tests/support/pages.py says how a page marks its blocks.
"""

import json
import os
import re
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

import okl_py as okl
from okl_py.config.options import _READERS
from tests.support import pages, toolchains
from tests.support.pages import BLOCK

ROOT = toolchains.ROOT
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
TUTORIAL = sorted((ROOT / "docs/tutorial").glob("*.md"))
LESSONS = [page for page in TUTORIAL if pages.steps(page)]
SOURCE_FOLDERS = [ROOT / name for name in (".ci", "benchmarks", "docs", "examples", "okl_py", "tests")]
FILES = sorted(
    path
    for path in [*ROOT.iterdir(), *(path for folder in SOURCE_FOLDERS for path in folder.rglob("*"))]
    if path.is_file() and "__pycache__" not in path.parts
)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [text for mark, kind, text in found if kind == language and mark != "not run"]


def pages_with(language, among=MANUAL):
    return pytest.mark.parametrize("page", [page for page in among if blocks(page, language)], ids=name_of)


@pytest.fixture
def shell_environment(tmp_path):
    """The variables under which `okl` and `python` are this checkout's and this interpreter."""
    (tmp_path / "okl").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m okl_py "$@"\n')
    (tmp_path / "okl").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"PATH": path, "TMPDIR": str(tmp_path)}


@pages_with("python")
def test_python_blocks(page, serial):
    toolchains.run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=ROOT)


@pages_with("sh")
@pytest.mark.long
def test_shell_blocks(page, serial, shell_environment):
    for text in blocks(page, "sh"):
        for name in re.findall(r"^(cmake|make) ", text, re.MULTILINE):
            toolchains.program(name)
        toolchains.run("bash", "-ec", text, cwd=ROOT, env=shell_environment)


@pages_with("c")
def test_okl_blocks(page, serial):
    for text in blocks(page, "c"):
        for plan in okl.translate(text, "CUDA").plans:
            assert serial.buildKernelFromString(text, plan.kernel).name == plan.kernel


def follow(page, folder, environment):
    steps = pages.steps(page)
    reader = [sys.executable, "-m", "tests.support.reader"]
    done = toolchains.run(*reader, input=json.dumps(list(map(asdict, steps))), cwd=folder, env=environment)
    for step, (status, printed) in zip(steps, json.loads(done.stdout), strict=True):
        assert status == step.status, f"{step.name} exits with {status}:\n{printed}"
        assert pages.shows(step.shown, printed, step.numbers_vary), f"{step.name} really prints:\n{printed}"


@pytest.mark.parametrize("page", LESSONS, ids=name_of)
def test_a_lesson_prints_what_it_shows(page, serial, shell_environment, empty_cache, tmp_path):
    (tmp_path / "lesson").mkdir()
    follow(page, tmp_path / "lesson", shell_environment)


@pages_with("c", TUTORIAL)
def test_each_kernel_of_a_lesson_is_saved_and_used(page):
    steps = pages.steps(page)
    assert [step.text for step in steps if step.kind == "file"] == blocks(page, "c")
    for index, step in enumerate(steps):
        assert step.kind != "file" or any(step.name in later.text for later in steps[index + 1 :]), step.name


def test_the_readme_prints_what_it_shows(serial, shell_environment):
    assert blocks(README, "c") == [(ROOT / "examples/add.okl").read_text()]
    follow(README, ROOT, shell_environment)


@pytest.mark.parametrize(
    ("shown", "printed", "numbers_vary", "is_true"),
    [
        ("block 256\n", "block 256\n", False, True),
        ("block 256\n", "block 128\n", False, False),
        ("block 256\n", "block 256\nwarning\n", False, False),
        ("", "warning\n", False, False),
        ("a\n...\nd(...\n", "a\nb\nc\nd(\ne)\n", False, True),
        ("a\n...\nd\n", "d\nb\na\n", False, False),
        ("1.5 ms\n", "12.25 ms\n", True, True),
        ("1.5 ms\n", "1.5 s\n", True, False),
        ("a\nb\n", "a\n  sm_90  9 registers\nb; 16 registers, 0 bytes spilled, 50%\n  occupancy\n", False, True),
        ("a\n", "a\n\nNo registers or occupancy: NVRTC is absent\n", False, True),
    ],
)
def test_false_output_is_noticed(shown, printed, numbers_vary, is_true):
    assert pages.shows(shown, printed, numbers_vary) == is_true


def broken_links(page):
    return [link for link in pages.links(page) if not pages.leads_somewhere(link, page, page.parent)]


@pytest.mark.parametrize("page", [path for path in FILES if path.suffix == ".md"], ids=name_of)
def test_links(page):
    assert broken_links(page) == []


def test_a_broken_link_of_each_kind_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# The `@tile` loop\n## Twice\n## Twice\n```sh\n# A comment\n```\n")
    (tmp_path / "page.md").write_text(
        "# Here\n[a](other.md#the-tile-loop) [a](other.md#twice-1) [a](#here) [a](https://example.com) `f[0](x)`\n"
        '[a](gone.md) [a](#gone) [a](other.md#a-comment) ![a](gone.png "title") <img src="gone.svg">\n\n[a]: lost.md\n'
    )
    expected = ["gone.md", "#gone", "other.md#a-comment", "gone.png", "gone.svg", "lost.md"]
    assert broken_links(tmp_path / "page.md") == expected


def test_the_pages_that_comments_and_messages_name_exist():
    references = [
        (path, link)
        for path in FILES
        if path.suffix != ".md"
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text(encoding="utf-8", errors="replace"))
    ]
    assert references
    assert [
        f"{name_of(path)}: {link}" for path, link in references if not pages.leads_somewhere(link, path, ROOT)
    ] == []


@pytest.mark.parametrize(("index", "listed"), [(README, MANUAL), (ROOT / "docs/tutorial/README.md", TUTORIAL)])
def test_an_index_lists_every_page(index, listed):
    linked = {(index.parent / link.partition("#")[0]).resolve() for link in pages.links(index)}
    assert [page.name for page in listed if page != index and page.resolve() not in linked] == []


def test_every_public_name_and_property_is_documented():
    api, properties = ((ROOT / f"docs/{name}.md").read_text() for name in ("api", "properties"))
    classes = okl.Device, okl.Kernel, okl.Memory, okl.Stream, okl.StreamTag, okl.Translation
    names = [*okl.__all__, *(name for cls in classes for name in dir(cls) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"\b{name}\b", api)] == []
    assert [name for name in _READERS if f"`{name}`" not in properties] == []
