"""Check results, then print a table for each suite, and draw the streams."""

import argparse
import json
import os
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Table
from benchmarks.listing import PRODUCTION

SUITES = {
    "streams": "streams.run",
    "reductions": "reductions.run",
    "reductions-cpu": "reductions.run_cpu",
    "kernels": "kernels.run",
    "schedules": "schedules.run",
    "matmul": "matmul.run",
    "indices": "indices.run",
    "indices-cpu": "indices.run_cpu",
    "builds": "builds.run",
    "overhead": "overhead.run",
    "calls": "calls.run",
    "calls-cuda": "calls.run_cuda",
    "translation": "translation.run",
    "check": "check.run",
    "libparanumal": "libparanumal.run",
    "tuning": "libparanumal.run_tuning",
    "openmp": "libparanumal.run_openmp",
    "production": "production.run",
    "one-core": "one_core.run",
    "nekrs-ax": "nekrs_ax.run",
    "bits": "bits.run",
    "spills": "spills.run",
    "textbook": "textbook.suite.run",
    "derivatives": "derivatives.suite.run",
}
NEEDS = dict.fromkeys(("libparanumal", "tuning", "openmp"), ("occa", "libparanumal"))
NEEDS |= dict.fromkeys(("production", "one-core", "bits", "spills"), ("libparanumal",)) | {"nekrs-ax": ("nekrs",)}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all that can run)"
)
parser.add_argument("--occa", type=Path, help="OCCA's `occa` program")
parser.add_argument("--libparanumal", type=Path, help="a checkout of libParanumal")
parser.add_argument("--nekrs", type=Path, help="a checkout or an installation of nekRS 23")
parser.add_argument("--compiler", help="the property `compiler` for libParanumal's kernels, such as nvcc")
parser.add_argument("--manifest", type=Path, help="for the translation suite, a JSON list of its files")
parser.add_argument(
    "--chart", type=Path, default="streams.png", help="where to draw the streams (default: %(default)s)"
)
parser.add_argument("--save", type=Path, help="write the tables as JSON")
parser.add_argument("--load", type=Path, help="show saved tables instead of measuring")
listed = parser.add_argument_group("the suites production, bits, spills, builds and derivatives")
listed.add_argument("--listing", type=Path, default=PRODUCTION, help="another JSON list of kernels; see listing.py")
listed.add_argument("--degree", type=int, help="a polynomial degree, from 2 up, in place of the listing's")
many = parser.add_argument_group("the suites production, bits, spills, builds, textbook and derivatives")
many.add_argument("--only", default="", help="a regular expression for the kernels' names")
many.add_argument("--jobs", type=int, help="how many processes build (default: one for each core, up to 16)")
parser.add_argument_group("the suites production, bits, textbook and derivatives").add_argument(
    "-k", "--props", type=json.loads, action="append", help="JSON properties to build with; repeat it to compare sets"
)
parser.add_argument_group("the suites production and bits").add_argument(
    "--elements", type=int, help="how many elements the mesh has, in place of each suite's choice"
)
parser.add_argument_group("the suite bits").add_argument(
    "--against", action="append", choices=("OpenMP", "OpenCL", "CUDA"), help="a mode to compare (default: all that run)"
)
parser.add_argument_group("the suite spills").add_argument(
    "--target", action="append", help="one of AMD's target IDs; repeat it for several (default: gfx90a and gfx942)"
)
parser.add_argument_group("the suite builds").add_argument(
    "--hot", type=int, default=4, help="how many kernels to launch in a loop on a GPU (default: %(default)s)"
)
checked = parser.add_argument_group("the suites production, textbook and derivatives")
checked.add_argument(
    "-m",
    "--mode",
    default="CUDA",
    help="production also times HIP, an OpenCL GPU, Serial and OpenMP; textbook an OpenCL GPU and some cases on Serial",
)
checked.add_argument(
    "--json", type=Path, help="write each kernel's results; production then starts with an empty cache"
)
parser.add_argument_group("the suite production").add_argument(
    "--warm-up", type=int, default=2, help="launches before timing, beyond those of the contest"
)
derivatives = parser.add_argument_group("the suite derivatives")
derivatives.add_argument("--seconds", type=int, help="stop after so long, and report the kernels that were reached")
derivatives.add_argument(
    "--settled", action="store_true", help="time production kernels and their adjoints alone, after their contests"
)
textbook = parser.add_argument_group("the suite textbook")
textbook.add_argument("--sets", type=Path, help="a JSON file that gives a case's name a list of properties to time too")
textbook.add_argument("--no-slow-peers", action="store_true", help="leave out torch.compile, Triton and Numba")
options = parser.parse_args()

options.libparanumal = options.libparanumal and options.libparanumal.resolve()
if options.occa:
    options.occa = options.occa.resolve()
    libraries = [str(options.occa.parent.parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))  # An installed OCCA may have no rpath.
runnable = [name for name in SUITES if all(getattr(options, path) for path in NEEDS.get(name, ()))]
suites = options.suites or runnable
for name in suites:
    if name not in runnable:
        parser.error(f"{name} needs --{' and --'.join(NEEDS[name])}" if name in SUITES else f"there is no suite {name}")
if options.degree is not None and options.degree < 2:
    parser.error("--degree must be at least 2")

tables = [Table(**table) for table in json.loads(options.load.read_text())] if options.load else []
print(*tables, sep="\n")
for name in [] if options.load else suites:
    module, _, function = SUITES[name].rpartition(".")
    for table in getattr(import_module(f"benchmarks.{module}"), function)(options):
        tables.append(table)
        print(table, flush=True)
    if options.save:
        options.save.write_text(json.dumps([asdict(table) for table in tables]))
for table in tables:
    if table.title.startswith("Streams"):
        import_module("benchmarks.chart").draw(table, options.chart)
