"""Check results, then print a table for each suite, and draw the streams."""

import argparse
import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Table

SUITES = {
    "streams": "streams.run",
    "kernels": "kernels.run",
    "schedules": "schedules.run",
    "overhead": "overhead.run",
    "translation": "translation.run",
    "check": "check.run",
    "libparanumal": "libparanumal.run",
    "tuning": "libparanumal.run_tuning",
    "openmp": "libparanumal.run_openmp",
}
NEED_PATHS = ("libparanumal", "tuning", "openmp")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all that can run)"
)
parser.add_argument("--occa", type=Path, help="OCCA's `occa` program")
parser.add_argument("--libparanumal", type=Path, help="a checkout of libParanumal")
parser.add_argument("--compiler", help="the property `compiler` for libParanumal's kernels, such as nvcc")
parser.add_argument("--manifest", type=Path, help="for the translation suite, a JSON list of its files")
parser.add_argument(
    "--chart", type=Path, default="streams.png", help="where to draw the streams (default: %(default)s)"
)
parser.add_argument("--save", type=Path, help="write the tables as JSON")
parser.add_argument("--load", type=Path, help="show saved tables instead of measuring")
options = parser.parse_args()

has_paths = options.occa and options.libparanumal
options.libparanumal = options.libparanumal and options.libparanumal.resolve()
suites = options.suites or [name for name in SUITES if has_paths or name not in NEED_PATHS]
for name in suites:
    if name not in SUITES or (name in NEED_PATHS and not has_paths):
        parser.error(f"{name} needs --occa and --libparanumal" if name in SUITES else f"there is no suite {name}")

tables = [Table(**table) for table in json.loads(options.load.read_text())] if options.load else []
print(*tables, sep="\n")
for name in [] if options.load else suites:
    module, _, function = SUITES[name].partition(".")
    for table in getattr(import_module(f"benchmarks.{module}"), function)(options):
        tables.append(table)
        print(table, flush=True)
    if options.save:
        options.save.write_text(json.dumps([asdict(table) for table in tables]))
for table in tables:
    if table.title.startswith("Streams"):
        import_module("benchmarks.chart").draw(table, options.chart)
