"""Checks the tangents and adjoints of random kernels: python -m tests.derive.runner --count 100 -m Serial -m OpenCL

A tangent must match finite differences of the kernel in `double`, and an adjoint must pass the dot-product test
against the tangent and leave its arguments as they were. Several kernels are compiled at once, to save time.
"""

import multiprocessing
import sys
import textwrap
import warnings
from collections import Counter
from functools import cache, partial

import numpy as np

import okl_py as okl
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.runtime.adjoints import Adjoint, Role
from okl_py.runtime.kernel import interface
from okl_py.translation.deriving import derive_kernel
from tests.derive.generator import generate, reals_of
from tests.derive.generator_values import FEATURES
from tests.support.seeded import parser_of_seeds

MODES = ("Serial", "OpenMP", "OpenCL", "Check", "CUDA")
_KINDS = ("tangent", "adjoint")
_STEP = 2.0**-20
_ATTEMPTS = 5
"""How many sets of arguments may be tried for one that has no kink within a step."""
_VALUE_TOLERANCES = {"float": 1e-4, "double": 1e-11}
_TANGENT_TOLERANCES = {"float": 1e-3, "double": 1e-6}
_DOT_TOLERANCES = {"float": 2e-4, "double": 1e-11}
_QUICK_FLAGS = {"Serial": "-O1", "OpenCL": "-cl-opt-disable", "Check": "-O0"}
"""A backend's own optimiser would take most of the time."""


class Mismatch(Exception):
    pass


@cache
def _device(mode):
    return okl.Device(mode)


def _flat(value):
    """All the real numbers of an argument, as one array of `double`."""
    parts = [np.ravel(part) for part in reals_of(np.asarray(value))]
    return np.concatenate(parts, dtype=float) if parts else np.zeros(0)


def _with_reals(model, reals):
    """A copy of an argument that holds other real numbers, in the order of `_flat`."""
    if isinstance(model, float):
        return float(reals[0])
    copy = model.copy()
    for part in reals_of(copy):
        part[...], reals = reals[: part.size].reshape(part.shape), reals[part.size :]
    return copy


def _copies(arguments):
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in arguments.items()}


def _require_close(what, found, expected, tolerance):
    error = np.abs(found - expected).max(initial=0) / max(1, np.abs(expected).max(initial=0))
    if not error <= tolerance:
        raise Mismatch(
            f"{what} is off by {error:.1e} at element {np.argmax(np.nan_to_num(abs(found - expected), nan=9))}"
        )


class Reference:
    """A random direction for a program's inputs, with the results and their finite differences along it."""

    def __init__(self, program, kernel):
        self.program, self._kernel = program, kernel
        self.written = [name for name, slot in interface(kernel)[0].items() if slot.parameter.is_written]
        for self.attempt in range(_ATTEMPTS):
            self._arguments = arguments = program.arguments(kernel.dtypes, self.attempt)
            self.random = np.random.default_rng([program.seed, self.attempt, 1])
            self.reals = [name for name, value in arguments.items() if _flat(value).size]
            self.moving = program.wrt or [name for name in self.reals if isinstance(arguments[name], np.ndarray)]
            self.direction = {name: self.noise(arguments[name]) * (name in self.moving) for name in self.reals}
            behind, self.results, ahead = (self._results(step) for step in (-_STEP, 0, _STEP))
            self.tangents = {name: (ahead[name] - behind[name]) / (2 * _STEP) for name in self.reals}
            bends = [np.abs(ahead[name] - 2 * self.results[name] + behind[name]).max() for name in self.reals]
            if max(bends) < 1e-3 * _STEP:
                return
        raise Mismatch("the generator has made a kernel that is not smooth at any of its arguments")

    def noise(self, model):
        return self.random.uniform(-1, 1, _flat(model).size).astype(np.float32).astype(float)

    def _results(self, step):
        values = _copies(self._arguments)
        values |= {
            name: _with_reals(values[name], _flat(values[name]) + step * self.direction[name]) for name in self.reals
        }
        self._kernel(*values.values())
        return {name: _flat(values[name]) for name in self.reals}


def _tangents(reference, arguments, kernel):
    """Run and check a tangent. This gives the tangent of each real argument afterwards."""
    real, values = reference.program.real, _copies(arguments)
    for name in reference.reals:
        if f"tangent_{name}" in kernel.dtypes:
            values[f"tangent_{name}"] = _with_reals(arguments[name], reference.direction[name])
        elif name in reference.moving:
            raise Mismatch(f"the tangent has no parameter for {name}")
    kernel(**values)
    found = {name: _flat(values.get(f"tangent_{name}", 0.0)) for name in reference.reals}
    for name in reference.reals:
        _require_close(
            f"after the tangent, {name}", _flat(values[name]), reference.results[name], _VALUE_TOLERANCES[real]
        )
        _require_close(f"tangent_{name}", found[name], reference.tangents[name], _TANGENT_TOLERANCES[real])
    return found


def _check_adjoint(reference, arguments, kernel, tangents):
    values = _copies(arguments)
    names = [name for name in reference.reals if f"grad_{name}" in kernel.dtypes]
    seeds = {name: reference.noise(arguments[name]) for name in reference.reals}
    if reference.program.is_fresh:
        seeds |= {name: 0 * seeds[name] for name in reference.reals if name not in reference.written}
    for name in names:
        model = arguments[name] if isinstance(arguments[name], np.ndarray) else np.zeros(1, kernel.dtypes[name])
        values[f"grad_{name}"] = _with_reals(model, seeds[name])
    kernel(**values)
    for name, value in arguments.items():
        if not np.array_equal(values[name], value):
            raise Mismatch(f"the adjoint changes {name}")
    # An argument that has no gradient must then have no tangent either, or the two sides differ.
    after = np.concatenate([tangents[name] * seeds[name] for name in reference.reals])
    before = np.concatenate([reference.direction[name] * _flat(values[f"grad_{name}"]) for name in reference.moving])
    error = abs(after.sum() - before.sum()) / max(np.linalg.norm(after), np.linalg.norm(before), 1)
    if not error <= _DOT_TOLERANCES[reference.program.real]:
        raise Mismatch(f"the adjoint fails the dot-product test by {error:.1e}")


def _built(mode, texts, props=None):
    """A kernel or an exception for each key of `texts`, in which the values are a kernel's name and source."""
    props = {"compiler_flags": _QUICK_FLAGS.get(mode, ""), "autotune": False} | (props or {})
    try:
        module = _device(mode).buildModuleFromString("\n".join(text for _, text in texts.values()), props)
        return {key: module[name] for key, (name, _) in texts.items()}
    except Exception as error:
        if len(texts) <= 1:
            return dict.fromkeys(texts, error)
    return {key: _built(mode, {key: text}, props)[key] for key, text in texts.items()}


def _unless_failed(result):
    if isinstance(result, Exception):
        raise result
    return result


def _described(error):
    return str(error) if isinstance(error, Mismatch) else f"{type(error).__name__}: {error}"


def _derived(program, kind):
    source, is_fresh = Source(f"<seed {program.seed}>", program.source()), kind == "adjoint" and program.is_fresh
    flags = {"tangent": kind == "tangent", "wrt": program.wrt, "fresh": is_fresh}
    return derive_kernel(source, program.name, "Serial", Options(), **flags)[0]


def failures(seeds, modes, without=()):
    """The seed, the mode and the cause of each failure. The mode is `derive` if there is nothing to run."""
    programs, found = {seed: generate(seed, without) for seed in seeds}, []
    plain = {seed: (program.name, program.source("double")) for seed, program in programs.items()}
    references, derived = {}, {}
    for seed, kernel in _built("Serial", plain, {"optimize": False, "compiler_flags": "-O0"}).items():
        try:
            references[seed] = Reference(programs[seed], _unless_failed(kernel))
            derived[seed] = {kind: _derived(programs[seed], kind) for kind in _KINDS}
        except Exception as error:
            found.append((seed, "derive", _described(error)))
    for mode in modes if derived else ():
        texts = {kind: {seed: (each[kind].name, each[kind].text) for seed, each in derived.items()} for kind in _KINDS}
        built = {kind: _built(mode, texts[kind]) for kind in _KINDS}
        for seed, reference in ((seed, references[seed]) for seed in derived):
            try:
                tangent, whole = (_unless_failed(built[kind][seed]) for kind in _KINDS)
                adjoint = Adjoint(whole, list(map(Role.like, derived[seed]["adjoint"].parameters)), reference.written)
                arguments = reference.program.arguments(tangent.dtypes, reference.attempt)
                _check_adjoint(reference, arguments, adjoint, _tangents(reference, arguments, tangent))
            except Exception as error:
                found.append((seed, mode, _described(error)))
    return found


def _batch(options, seeds):
    warnings.simplefilter("error", okl.OklWarning)
    warnings.filterwarnings("ignore", "Non-empty compiler output")
    return seeds, failures(seeds, options.mode, options.without)


def _parser():
    parser = parser_of_seeds("python -m tests.derive.runner", __doc__, FEATURES)
    add = parser.add_argument
    add("--seeds", type=int, nargs="+", help="these seeds instead")
    add("-m", "--mode", action="append", choices=MODES, help="repeatable (default: Serial, OpenCL and Check)")
    add("--batch", type=int, default=10, help="how many kernels are compiled at once (default: 10)")
    add("--show", type=int, metavar="SEED", help="print a seed's OKL, and run nothing")
    return parser


def main():
    options = _parser().parse_args()
    if options.show is not None:
        program = generate(options.show, options.without)
        print(f"// wrt: {program.wrt}, fresh: {program.is_fresh}\n// features: {', '.join(sorted(program.features))}")
        print(program.source())
        return 0
    options.mode = options.mode or ["Serial", "OpenCL", "Check"]
    seeds = options.seeds or range(options.first, options.first + options.count)
    batches = [seeds[at : at + options.batch] for at in range(0, len(seeds), options.batch)]
    done, failed, by_mode = 0, set(), Counter()
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for batch, found in (pool.imap_unordered if options.jobs > 1 else map)(partial(_batch, options), batches):
            for seed, mode, cause in found:
                print(f"seed {seed} on {mode}: {textwrap.indent(cause, '    ').lstrip()}")
            done, failed = done + len(batch), failed | {seed for seed, _, _ in found}
            by_mode.update(mode for _, mode, _ in found)
            print(f"{done - len(failed)} of {done} seeds have passed on {', '.join(options.mode)}", flush=True)
    print(*(f"{mode}: {count} failed\n" for mode, count in by_mode.items()), sep="", end="")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
