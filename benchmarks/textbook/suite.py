"""Builds every case in parallel, and then checks and times one at a time.

On a GPU the cases fill the device. Serial times those that have a size for one core. Elsewhere they are small, and are
only checked against NumPy.
"""

import json
import os
import re
import sys
import time
from contextlib import closing

import okl_py as okl
from benchmarks import workers
from benchmarks.textbook import measuring, report
from benchmarks.textbook.cases import CASES, RAGGED, SPELLINGS
from benchmarks.textbook.held_out import HELD_OUT
from benchmarks.textbook.measuring import BASELINE, DEFAULT, Setup
from benchmarks.textbook.relatives import RELATIVES

GROUPS = {"first tries": CASES, "ragged": RAGGED, "spellings": SPELLINGS, "relatives": RELATIVES, "held out": HELD_OUT}
EVERY_CASE = {name: case for cases in GROUPS.values() for name, case in cases.items()}
_ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def _chosen_sets(options):
    """For each chosen case, the sets of properties to build it with, by their labels."""
    further = json.loads(options.sets.read_text()) if options.sets else {}
    if not isinstance(further, dict):
        raise SystemExit(f"{options.sets} must hold an object, with cases' names as its keys")
    for name, sets in further.items():
        if name not in EVERY_CASE:
            raise SystemExit(f"{options.sets}: there is no case {name}; there are {', '.join(EVERY_CASE)}")
        if not isinstance(sets, list) or not all(isinstance(props, dict) for props in sets):
            raise SystemExit(f"{options.sets}: {name} must have a list of objects of properties")
    chosen = {}
    for group, cases in GROUPS.items():
        for name in cases:
            if re.search(options.only, name) or re.fullmatch(options.only, group):
                labelled = {json.dumps(props): props for props in (*(options.props or ()), *further.get(name, ()))}
                chosen[name] = {BASELINE: {"optimize": False}, DEFAULT: {}} | labelled
    if not chosen:
        raise SystemExit(f"no case matches {options.only}; there are {', '.join(EVERY_CASE)}")
    return chosen


def _is_gpu(device):
    if device.mode != "OpenCL":
        return device.mode == "CUDA"
    import pyopencl

    return bool(device.get_stream().native.device.type & pyopencl.device_type.GPU)


def _fill_caches(setup, chosen, jobs):
    """The long jobs go first. One that fails here fails again when its case is measured, and is reported then."""
    requests = [(label, EVERY_CASE[name].request(props)) for name in chosen for label, props in chosen[name].items()]
    distinct = {repr(request): request for _, request in sorted(requests, key=lambda each: each[0] != DEFAULT)}
    builds = [(workers.fill_cache, setup.mode, *request) for request in distinct.values()]
    others = [(measuring.fill_other_caches, _for_case(setup, name), EVERY_CASE[name]) for name in chosen]
    others = others if setup.is_large else []
    with workers.pool(jobs) as pool:
        for job in others + builds if setup.has_slow_peers else builds + others:
            pool.submit(*job)


def _for_case(setup, name):
    """Another spelling has the slow peers of its first try, which need not be timed again."""
    if setup.mode == "Serial" and EVERY_CASE[name].on_one_core:
        return setup._replace(is_large=True, is_timed=True)
    return setup._replace(has_slow_peers=False) if name in SPELLINGS else setup


class Measurer:
    """Keeps a process that measures, and replaces it whenever it may have been spoilt."""

    def __init__(self, setup):
        self._setup, self._pool = setup, workers.pool(1)
        self._pool.submit(measuring.start, setup)

    def close(self):
        self._pool.shutdown()

    def record(self, name, sets):
        record, fatal_rows = {"name": name, "sets": sets}, {}
        while True:
            try:
                job = measuring.measure, _for_case(self._setup, name), EVERY_CASE[name], sets, set(fatal_rows)
                result = self._pool.submit(*job).result()
            except Exception as error:
                result = {"problem": measuring.described(error), "rows": {}}
            if "fatal" in result or "problem" in result:
                self.close()
                self._pool = workers.pool(1)
            if "fatal" not in result:
                return record | result | {"rows": result["rows"] | fatal_rows}
            fatal_rows |= result["rows"]


def run(options):
    chosen, started, records = _chosen_sets(options), time.perf_counter(), []
    device = okl.Device(options.mode)
    on_gpu = _is_gpu(device)
    if device.mode == "Serial":  # The process that measures is yet to start, and to import NumPy.
        os.environ.update(_ONE_BLAS_THREAD)
    setup = Setup(device.mode, on_gpu, on_gpu, device.mode == "CUDA" and not options.no_slow_peers)
    with closing(Measurer(setup)) as measurer:
        _fill_caches(setup, chosen, options.jobs)
        print(f"built in {time.perf_counter() - started:.0f} s", flush=True)
        for name, sets in chosen.items():
            records.append(measurer.record(name, sets))
            print(*report.lines(records[-1]), sep="\n", flush=True)
            if options.json:  # A run that is cut short keeps what it has measured.
                options.json.write_text(json.dumps({"device": device.name, "mode": device.mode, "cases": records}))
    for group, cases in GROUPS.items():
        if timed := [record for record in records if record["name"] in cases and "limit_seconds" in record]:
            yield report.table(group, device.name, timed)
    failed = [record["name"] for record in records if report.failures(record)]
    seconds = time.perf_counter() - started
    print(f"textbook: {len(records) - len(failed)} passed, {len(failed)} failed, in {seconds:.0f} s", *failed)
    if failed:
        sys.exit(1)
