"""Translation speed: the start-up of `okl translate`, and a corpus beside OCCA's translator."""

import json
import os
import sys
import tempfile
import warnings

import okl_py as okl
from benchmarks import occa
from benchmarks.harness import HERE, Table, race_on_host, shell


def entries(manifest, root):
    """A manifest has `files`, each with a `path` and the name of one of its `profiles` of defines and includes."""
    listing = json.loads(manifest.read_text())
    for file in listing["files"]:
        profile = listing["profiles"][file["profile"]]
        includes = [str(root / path) for path in profile["includes"] + file.get("includes", [])]
        searched = {"include_paths": [str(root / path) for path in profile["include_paths"]]}
        yield (
            root / file["path"],
            {"defines": profile["defines"] | file.get("defines", {}), "includes": includes, "okl": searched},
        )


def run(options):
    table = Table("Translation to CUDA", ["work", "seconds", "time to OCCA's"])
    command = (sys.executable, "-m", "okl_py", "translate", "-m", "cuda", HERE.parent / "examples/add.okl")
    if "__launch_bounds__(256)" not in shell(*command):
        raise SystemExit("the translation lacks its qualifier")
    table.add(
        "okl translate examples/add.okl, wall time", race_on_host({"": lambda: shell(*command)}, rounds=15)[""], None
    )
    if not (options.manifest and options.libparanumal and options.occa):
        return [table]
    files = list(entries(options.manifest, options.libparanumal))
    warnings.simplefilter("ignore", okl.OklWarning)

    def ours():
        if not all(okl.translate_file(path, "CUDA", props).plans for path, props in files):
            raise SystemExit("a file gave no kernel")

    def theirs():
        for command in commands:
            shell(*command)

    with tempfile.TemporaryDirectory() as folder:
        commands = [occa.translate_command(options.occa, "cuda", path, props, folder) for path, props in files]
        times = race_on_host(
            {"okl_py, one process": ours, "OCCA, a process each": theirs}, 3, lambda: sum(os.times()[:4])
        )
    for name, seconds in times.items():
        table.add(f"{len(files)} files, CPU time: {name}", seconds, seconds / times["OCCA, a process each"])
    return [table]
