"""The package as a whole: its layers, its grammar, and its installation."""

import ast
import graphlib
import logging
import shutil
import sys
from collections import defaultdict

import lark
import pytest

from okl_py.frontend import tables
from tests.support import toolchains

ROOT = toolchains.ROOT
LAYERS = [
    "version", "system", "diagnostics", "limits", "storage", "shapes", "config", "machine", "tree", "frontend",
    "analysis", "plan", "loadable", "passes", "backends", "pipeline", "derive", "translation", "advice", "runtime",
    "tuning", "occa", "interop", "cli", "__main__", "__init__",
]  # fmt: skip


def test_each_layer_imports_only_those_before_it():
    upward = []
    for path in (ROOT / "okl_py").rglob("*.py"):
        layer = LAYERS.index(path.relative_to(ROOT / "okl_py").parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text())):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                package, *parts = f"{prefix}{name.name}".split(".")
                upward += [f"{path}: {parts[0]}"] if package == "okl_py" and LAYERS.index(parts[0]) > layer else []
    assert upward == []


def test_no_other_folder_of_passes_imports_from_those_that_hold_only_stages():
    """A helper that several passes need belongs beside these folders, so that no pass calls another."""
    passes, imports = ROOT / "okl_py/passes", []
    for folder in ("normalize", "order", "lower", "legalize", "instrument"):
        outside = [path for path in passes.rglob("*.py") if path.parent != passes / folder]
        imports += [f"{path}: {folder}" for path in outside if f"okl_py.passes.{folder}" in path.read_text()]
    assert imports == []


def imported_modules(path, root):
    """The modules under `root` that a file imports anywhere, inside functions too, each as the parts of its name."""
    own_folder = path.relative_to(root.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = own_folder[: len(own_folder) + 1 - node.level] if node.level else ()
            module = (*start, *(node.module.split(".") if node.module else ()))
            names = [(*module, alias.name) for alias in node.names]
        else:
            continue
        for name in (name for name in names if name[0] == root.name):
            place = root.parent.joinpath(*name)
            if not place.is_dir() and not place.with_suffix(".py").exists():  # It names something inside a module.
                name, place = name[:-1], place.parent
            yield (*name, "__init__") if place.is_dir() else name


def import_circles(root):
    """For each folder whose files and subfolders import each other in a circle, the members of one such circle."""
    imports = defaultdict(lambda: defaultdict(set))
    for path in root.rglob("*.py"):
        importer = path.relative_to(root.parent).with_suffix("").parts
        for imported in set(imported_modules(path, root)) - {importer}:
            depth = next(at for at, (a, b) in enumerate(zip(importer, imported, strict=False)) if a != b)
            imports["/".join(importer[:depth])][importer[depth]].add(imported[depth])
    circles = {}
    for folder, graph in imports.items():
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            circles[folder] = set(error.args[1])
    return circles


def test_no_folder_has_a_circle_of_imports():
    assert import_circles(ROOT / "okl_py") == {}


@pytest.mark.parametrize(
    ("path", "statement", "circles"),
    [
        ("low/b.py", "from os import path", {}),
        ("low/b.py", "from package.low import a", {"package/low": {"a", "b"}}),
        ("low/b.py", "from .a import name", {"package/low": {"a", "b"}}),
        ("low/b.py", "def f():\n    import package.low.a", {"package/low": {"a", "b"}}),
        ("low/b.py", "from package.low import name", {"package/low": {"__init__", "a", "b"}}),
        ("low/c.py", "from package.high.e import name", {"package": {"low", "high"}}),
        ("low/c.py", "from ..high import e", {"package": {"low", "high"}}),
    ],
)
def test_a_planted_circle_of_imports_is_found(tmp_path, path, statement, circles):
    """The last two are circles between the folders alone, in which no file leads back to itself."""
    files = {
        "low/__init__.py": "from package.low import a",
        "low/a.py": "from package.low.b import name",
        "low/b.py": "",
        "high/d.py": "from package.low import a",
        "high/e.py": "",
    }
    for name, text in (files | {path: statement}).items():
        (tmp_path / "package" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "package" / name).write_text(text)
    assert import_circles(tmp_path / "package") == circles


def test_the_only_conflict_is_the_dangling_else(caplog):
    with caplog.at_level(logging.DEBUG, "lark"):
        lark.Lark(tables.grammar_text(), parser="lalr", lexer="basic", start=tables.START_RULES, debug=True)
    conflicts = {message for message in caplog.messages if "conflict" in message}
    assert conflicts == {"Shift/Reduce conflict for terminal ELSE: (resolving as shift)"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
@pytest.mark.long
def test_an_installation_works_outside_the_checkout(origin, serial, tmp_path):
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(ROOT / "okl_py", copy / "okl_py", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if origin == "wheel":
        toolchains.run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
            toolchains.run(toolchains.program("git"), *command.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    toolchains.run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, package
    )
    shutil.rmtree(copy)

    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": str(site), "OKL_CACHE_DIR": str(tmp_path / "cache")}}
    assert toolchains.run(sys.executable, "-c", "import okl_py; print(okl_py.__file__)", **outside).stdout.startswith(
        str(site)
    )
    assert (
        "__launch_bounds__(256)"
        in toolchains.run(site / "bin/okl", "translate", "-m", "cuda", ROOT / "examples/add.okl", **outside).stdout
    )
    if origin == "wheel":
        assert "export LD_PRELOAD=" in toolchains.run(site / "bin/okl", "run", "--env", **outside).stdout
    for mode in ("Serial", "Check"):
        outside["env"]["OKL_MODE"] = mode
        assert "matches NumPy" in toolchains.run(sys.executable, ROOT / "examples/add.py", **outside).stdout
