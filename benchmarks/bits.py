"""Compares the result of each kernel of a listing, bit for bit, between Serial and the other modes.

On CUDA, or wherever `autotune` is asked for, every launch of the kernel's contests is compared too.
"""

import json
import math
import os
import sys
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

import okl_py as okl
from benchmarks import settling, workers
from benchmarks.harness import Table, launches, summary
from benchmarks.listing import arguments, chosen_entries, clear_undefined, label, request, values_needed
from okl_py.backends.dialects.registry import dialect_for
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.runtime.drivers import driver_class
from okl_py.translation.program import read_program
from okl_py.tree import mathlib, walk
from okl_py.tree import nodes as n

MODES = ("OpenMP", "OpenCL", "CUDA")
_TILES = 300
"""A few more than the 256 that a contest needs."""
_LAST_BOUNDARY_CODE = {2: 5, 3: 6}
"""By dimension. libParanumal's faces have the code 0 inside the mesh, and that of a boundary condition otherwise."""
_EXACT_FUNCTIONS = """ceil copysign fabs fdim floor fma fmax fmin fmod frexp ilogb isfinite isinf isnan isnormal ldexp
    llrint llround logb lrint lround modf nearbyint nextafter remainder rint round scalbn signbit sqrt trunc"""
"""The functions of the math library that have one right answer, and so excuse no difference."""
_MATH_LIBRARY, _ATOMICS = "calls the math library", "has floating-point atomics"
_MOST_EXCUSED_ROUNDINGS = 1000
"""A difference is a fault whatever the kernel does, if it exceeds so many roundings of an array's largest value."""


def devices(modes):
    """The properties of each device to compare with Serial, by a title. With no modes, all that this machine has."""
    found = {}
    for mode in modes or MODES:
        try:
            firsts = [each for each in driver_class(mode).devices() if not each.get("device_id")]
        except okl.DeviceError as error:
            if modes:
                raise SystemExit(f"{mode} is not available: {error}") from None
            print(f"{mode} is left out: {error}")
            continue
        for each in firsts:
            platform = {"platform_id": each["platform_id"]} if "platform_id" in each else {}
            found[f"{mode} {each['platform_id']}, {each['name']}" if platform else mode] = {"mode": mode, **platform}
    return found


@cache
def _device(**props):
    return okl.Device(props)


def ragged_count(entry, kernel):
    """A count of elements that gives each nest enough tiles. It is prime, so that the last tile is short."""
    probe = 2**16
    scalars = [probe if name in entry["scalars"] and "lements" in name else 1 for name in kernel.dtypes]
    tiles = [math.prod(grid) for _, grid, _ in launches(kernel, scalars)]
    fewest = min((each for each in tiles if each >= _TILES // 2), default=probe)
    return next(each for each in count(_TILES * math.ceil(probe / fewest)) if _is_prime(each))


def _is_prime(number):
    return all(number % factor for factor in range(2, math.isqrt(number) + 1))


def varied_arguments(entry, kernel, elements):
    """Arguments that lead a kernel down its branches, and are the same in every run.

    The reals have every bit in use. Half of the faces are on a boundary, and geometric factors have either sign, so
    that flows go both ways. States are positive, and a gas has enough energy that its pressure is too.
    """
    random, defines = np.random.default_rng(0), entry["props"]["defines"]
    found = arguments(entry, kernel, elements, 1 + 0.1 * random.random(values_needed(entry, elements)), np)
    for name, value in found.items():
        if isinstance(value, float):
            found[name] = random.uniform(0.6, 0.8)
        elif name == "EToB":
            last = _LAST_BOUNDARY_CODE[defines["p_dim"]]
            value[:] = random.integers(1, last + 1, value.size) * random.integers(0, 2, value.size)
        elif name.endswith("geo"):
            value *= random.choice([-1, 1], value.size)
        elif name == "semiAnalytic":  # Under 1, the kernel leaves out some terms.
            found[name] = 0
    if "gamma" in found:
        fields = found["q"][: elements * defines["p_Nfields"] * defines["p_Np"]].reshape(elements, -1, defines["p_Np"])
        fields[:, defines["p_dim"] + 1 :] *= 100
        found["gamma"] = 1.4
    return found


def _bits(array):
    return array.view(f"u{array.itemsize}")


def shortfall_of_data(before, after):
    """Why a result would say little about the kernel's arithmetic, if it would."""
    changed = [after[name][_bits(after[name]) != _bits(before[name])] for name in after]
    if not all(np.isfinite(values).all() for values in changed):
        return "the data give NaN or infinity"
    if not any(len(np.unique(values[: 100 * _TILES])) >= _TILES for values in changed):
        return "the data give few distinct results"
    return ""


def roundings_apart(actual, expected):
    """The largest difference between two results, in roundings of an array's largest value. None if the bits agree."""
    differences = []
    for name, right in expected.items():
        if not np.array_equal(_bits(actual[name]), _bits(right)):
            is_real = right.dtype.kind == "f" and np.isfinite(actual[name]).all()
            rounding = np.finfo(right.dtype).eps * abs(right).max() if is_real else 0
            differences.append(float(abs(actual[name] - right).max() / rounding) if rounding else math.inf)
    return max(differences, default=None)


class _Runs:
    """Launches a kernel again and again on the same arguments, and compares each result with the first."""

    def __init__(self, kernel, args, entry):
        self._kernel, self._undefined, device = kernel, entry["undefined"], kernel.device
        self._args = {name: device.array(a) if isinstance(a, np.ndarray) else a for name, a in args.items()}
        self._originals = {name: device.array(args[name]) for name in entry["written"]}
        self.first, self.differences = None, []

    def launch(self):
        for name, original in self._originals.items():
            self._args[name].copy_from(original)
        self._kernel(*self._args.values())
        result = {name: self._args[name].to_ndarray() for name in self._originals}
        clear_undefined(self._undefined, result)
        if self.first is None:
            self.first = result
        elif (apart := roundings_apart(result, self.first)) is not None:
            self.differences.append(apart)


def _launched_symbols(profile):
    with tempfile.TemporaryDirectory() as folder:
        profile.save(trace := Path(folder, "trace.json"))
        return {event.get("args", {}).get("symbol") for event in json.loads(trace.read_text())["traceEvents"]}


def _on_device(device, entry, props, args, expected):
    """How far a device's first result is from Serial's and its later ones from that, and what else is wrong."""
    kernel = device.buildKernel(*request(entry, {"autotune": device.mode == "CUDA"} | props))
    runs = _Runs(kernel, args, entry)
    with device.profile() as profile:
        problem = settling.settle(kernel, runs.launch)
        runs.launch()  # This one is the winner's.
    launched, contenders, idle = _launched_symbols(profile), 0, []
    for nest in kernel.info:
        launched |= {nest["symbol"]} if launched & {each["symbol"] for each in nest["alternatives"]} else set()
        contenders += len(nest["contenders"])
        idle += [each["symbol"] for each in nest["contenders"] if each["symbol"] not in launched]
    return {
        "from_serial": roundings_apart(runs.first, expected),
        "between_launches": max(runs.differences, default=None),
        "contenders": contenders,
        "problem": problem or (f"{', '.join(idle)} never ran" if idle else ""),
    }


def exceptions(entry, props):
    """What a kernel does that lets its bits differ."""
    path, name, props = request(entry, props)
    source, options = Source(str(path), path.read_text()), Options.parse(props, "Serial")
    program, _ = read_program(source, dialect_for("Serial", None), options, name)
    (kernel,) = (each for each in program.kernels if each.name == name)
    nodes = list(walk.walk_with_helpers(*kernel.body))
    inexact = mathlib.SIGNATURES.keys() - _EXACT_FUNCTIONS.split()
    found = {
        _MATH_LIBRARY: any(isinstance(node, n.Builtin) and node.name in inexact for node in nodes),
        _ATOMICS: any(isinstance(node, n.Atomic) and node.target.type.is_float for node in nodes),
    }
    return [what for what, holds in found.items() if holds]


def compare(entry, props, others, elements):
    """One kernel's record. This runs in a worker."""
    record = {"name": entry["name"], "elements": elements, "problem": "", "devices": {}, "exceptions": []}
    try:
        serial = _device(mode="Serial").buildKernel(*request(entry, props | {"autotune": False}))
        record["elements"] = elements or ragged_count(entry, serial)
        args = varied_arguments(entry, serial, record["elements"])
        expected = {name: args[name].copy() for name in entry["written"]}
        serial(*(args | expected).values())
        clear_undefined(entry["undefined"], expected)
    except okl.OklError as error:
        return record | {"problem": summary(error)}
    shared_bytes = max(nest["shared_bytes"] for nest in serial.info)
    for title, device_props in others.items():
        device = _device(**device_props)
        try:
            record["devices"][title] = _on_device(device, entry, props, args, expected)
        except okl.OklError as error:  # NVIDIA's OpenCL has less shared memory than its CUDA.
            is_too_large = shared_bytes > (device.capabilities.max_shared_bytes or math.inf)
            record["devices"][title] = {"problem": "" if is_too_large else summary(error), "too_large": is_too_large}
    return record | {"problem": shortfall_of_data(args, expected), "exceptions": exceptions(entry, props)}


def _differences(result):
    return {key: result[key] for key in ("from_serial", "between_launches") if result.get(key) is not None}


def outcome(record):
    """`same`, `excused` or `failed`. The math library differs between modes, and not between contenders."""
    results, excuses = record["devices"].values(), set(record["exceptions"])
    differences = [pair for result in results for pair in _differences(result).items()]
    are_excused = all(
        apart <= _MOST_EXCUSED_ROUNDINGS and (excuses if key == "from_serial" else _ATOMICS in excuses)
        for key, apart in differences
    )
    if record["problem"] or any(result["problem"] for result in results) or not are_excused:
        return "failed"
    return "excused" if differences else "same"


def _cell(result):
    if result.get("too_large"):
        return "left out: too much @shared memory"
    subjects = {"from_serial": "differs", "between_launches": "its launches differ"}
    words = [f"{subjects[key]} by {apart:.2g}" for key, apart in _differences(result).items()]
    text = "; ".join(filter(None, [*words, result["problem"]])) or "same"
    return f"{text} ({result['contenders']} contenders)" if result.get("contenders") else text


def _row(record, titles):
    results = record["devices"]
    notes = [record["problem"]] if record["problem"] else []
    if any(map(_differences, results.values())):
        notes += record["exceptions"] or ["has neither calls of the math library nor floating-point atomics"]
    cells = [_cell(results[title]) if title in results else None for title in titles]
    return record["name"], record["elements"], *cells, "; ".join(notes)


def run(options):
    chosen, others, failures = chosen_entries(options), devices(options.against), 0
    os.environ.setdefault("OMP_NUM_THREADS", "4")  # The workers share the cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    for props in options.props or [{}]:
        Options.parse(props, "CUDA")  # It warns of a misspelt property, which the workers would not.
        title = f"Bits beside Serial's ({label(props)}). A difference is in roundings of the largest value"
        table, outcomes = Table(title, ["kernel", "elements", *others, "note"]), []
        # With no stored winners, every contest is really held.
        with workers.empty_cache(), workers.pool(options.jobs) as pool:
            for job in [pool.submit(compare, entry, props, others, options.elements) for entry in chosen]:
                table.add(*_row(record := job.result(), others))
                outcomes.append(outcome(record))
                print(f"{record['name']:36} {outcomes[-1]}", file=sys.stderr, flush=True)
        yield table
        print("bits:", ", ".join(f"{outcomes.count(each)} {each}" for each in ("same", "excused", "failed")))
        failures += outcomes.count("failed")
    if failures:
        sys.exit(1)
