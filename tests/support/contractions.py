"""Random kernels around one or two contractions. `python -m tests.support.contractions FIRST COUNT [MODE]` runs many.

Each has a twin whose sums are explicit chains of `fma`, which the Serial mode runs as the oracle. A kernel that is
built with `reassociate` is its own twin, under `optimize: false`.
"""

import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import okl_py as okl
from okl_py import pipeline
from okl_py.translation.inspection import verify_stage
from tests.support import warps

_PARAMETERS = (
    "const int count, {0} const int *list, {0} const int *mask, {0} const {1} *D, {0} const double *u, {0} double *v"
)
_OTHER_STEPS = {"unroll_trips": 1, "pad": 0, "prefetch": False, "post_updates": False, "min_blocks": 0}


class Case:
    """`v = D u` for each element, with several operators and fields, in one of the many ways to write that."""

    def __init__(self, seed):
        self.seed, self.name, draw = seed, f"k{seed}", random.Random(seed)
        self._draw, chance = draw, lambda odds: draw.random() < odds
        self.rows, self.steps = (draw.randint(1, draw.choice([9, 40, 130])) for _ in range(2))
        self.rows = max(self.rows, 2) if chance(0.7) else self.rows
        self.width = max(self.rows, 2) + draw.choice([0, 0, 3])
        self.held = draw.choice([1, 1, 2, 3]) if self.width < 70 else 1
        self.operators, self.fields = draw.choice([1, 1, 2, 3]), draw.choice([1, 1, 2, 5])
        self.adds_up = self.operators > 1 and chance(0.4)
        self.is_paired = not self.adds_up and chance(0.2)
        self.operator = draw.choice(["global", "global", "float", "scaled", "exclusive", "shared"])
        self.operator = "global" if self.operator == "shared" and self.rows * self.steps > 300 else self.operator
        self.operand = draw.choice(["shared", "shared", "apart", "global", "exclusive"])
        self.is_transposed, self.is_listed, self.is_masked, self.skips = (chance(odds) for odds in (0.5, 0.4, 0.3, 0.3))
        self.has_gaps, self.has_arrays, self.has_locals = chance(0.2), chance(0.5), chance(0.5)
        self.start = draw.choice(["0", "0", "-0.0", "v[{at}]"])
        self.form = draw.choice(
            ["{r} += {a} * {x}", "{r} -= {x} * {a}", "{r} = {r} + {a} * {x}", "{r} = fma({a}, {x}, {r})"]
        )
        self.header = draw.choice(["m = 0; m < {K}; ++m", "m = 0; m < {K}; m++", "m = {K} - 1; m >= 0; --m"])
        self.sweeps, self.restrict = draw.choice([1, 1, 2]), draw.choice(["@restrict", ""])
        pack = min(
            draw.choice([1, 2, 3, 8, 16]),
            1024 // (self.width * self.held),
            1500 // (self.fields * self.steps * self.held) + 1,
            1500 // (self.fields * self.operators * self.width * self.held) + 1,
        )
        self.properties = _OTHER_STEPS | {
            "pack": pack,
            "coarsen": draw.choice([1, 1, 2, 3]),
            "tensor_cores": True,
            "reassociate": self.adds_up or seed % 4 == 3,
        }
        self.count = self.held * pack * self.properties["coarsen"] * draw.randint(1, 2) + draw.randint(0, 3)

    def source(self, as_chain=False):
        self._as_chain, K = as_chain, self.steps
        body = ["@exclusive int element;", f"@exclusive double r_D[{self.operators}][{K}], r_u[{self.fields}][{K}];"]
        if self.operator == "shared":
            body.append(f"@shared double s_D[{self.operators}][{self.rows}][{K}];")
        if self.operand == "shared":
            body.append(f"@shared double s_u[{self.held}][{self.fields}][{K}];")
        elif self.operand == "apart":
            body += [f"@shared double s_u{f}[{self.held}][{K}];" for f in range(self.fields)]
        phases = [self._phase(self._loads(), before=self._operator_loads()), self._phase(self._sums())]
        body += [f"for (int sweep = 0; sweep < {self.sweeps}; ++sweep) {{", *phases, "}"]
        parameters = _PARAMETERS.format(self.restrict, "float" if self.operator == "float" else "double")
        outer = f"for (int eo = 0; eo < count; eo += {self.held}; @outer)"
        return "\n".join([f"@kernel void {self.name}({parameters}) {{ {outer} {{", *body, "} }"])

    def _phase(self, body, before=""):
        guard = "e < count" + (" && mask[e]" if self.is_masked else "")
        body = f"if (!({guard})) continue;\n{body}" if self.skips else f"if ({guard}) {{\n{body}\n}}"
        loops = f"for (int es = 0; es < {self.held}; ++es; @inner) for (int n = 0; n < {self.width}; ++n; @inner)"
        return f"{loops} {{\n{before}\nconst int e = eo + es;\n{body}\n}}"

    def _each(self, counter, count, text):
        return f"for (int {counter} = 0; {counter} < {count}; ++{counter}) {{ {text} }}"

    def _in_memory(self, o):
        at = f"{self.steps} * n + m" if self.is_transposed else f"n + {self.rows} * m"
        return f"D[{at} + {o} * {self.rows * self.steps}]"

    def _operator_loads(self):
        if self.operator not in ("exclusive", "shared"):
            return ""
        copy = f"{self._operator('o')} = {self._in_memory('o')};"
        test = f"n < {self.rows}" + (" && es == 0" if self.operator == "shared" else "")
        return f"if ({test}) {self._each('o', self.operators, self._each('m', self.steps, copy))}"

    def _operator(self, o):
        forms = {"exclusive": f"r_D[{o}][m]", "shared": f"s_D[{o}][n][m]", "scaled": f"(0.5 * {self._in_memory(o)})"}
        return forms.get(self.operator, self._in_memory(o))

    def _given(self, f):
        return f"u[((sweep * count + element) * {self.fields} + {f}) * {self.steps} + m]"

    def _operand(self, f):
        forms = {"shared": f"s_u[es][{f}][m]", "apart": f"s_u{f}[es][m]", "exclusive": f"r_u[{f}][m]"}
        return forms.get(self.operand, self._given(f))

    def _loads(self):
        start = f"element = {'list[e]' if self.is_listed else 'e'};"
        if self.operand == "exclusive":
            copy = self._each("m", self.steps, f"{self._operand('f')} = {self._given('f')};")
            return start + self._each("f", self.fields, copy)
        copies = " ".join(f"{self._operand(f)} = {self._given(f)};" for f in range(self.fields))
        return start + (
            "" if self.operand == "global" else f"for (int m = n; m < {self.steps}; m += {self.width}) {{ {copies} }}"
        )

    def _sums(self):
        in_loops = self.has_arrays and self.operand != "apart" and not self.is_paired
        fields, results = ["f"] if in_loops else range(self.fields), 1 if self.adds_up else self.operators
        pairs = [(o, f) for f in fields for o in range(results) if not self.is_paired or (o + f) % 2 == 0]

        def for_all(statement):
            text = " ".join(statement(o, f) for o, f in pairs)
            return self._each("f", self.fields, text) if in_loops else text

        def name(o, f):
            return f"r{o}[{f}]" if self.has_arrays else f"r{o}_{f}"

        def at(o, f):
            return f"((element * {results} + {o}) * {self.fields} + {f}) * {self.rows} + n"

        names = [f"r{o}[{self.fields}]" for o in range(results)] if self.has_arrays else [name(*pair) for pair in pairs]
        named = " ".join(f"const double a{o} = {self._operator(o)};" for o in range(self.operators))
        step = (named if self.has_locals else "") + for_all(lambda o, f: self._update(name(o, f), o, f))
        lines = [
            f"double {', '.join(names)};",
            for_all(lambda o, f: f"{name(o, f)} = {self.start.format(at=at(o, f))};"),
            f"for (int {self.header.format(K=self.steps)}) {{ {step} }}",
            for_all(lambda o, f: f"v[{at(o, f)}] = {name(o, f)};"),
        ]
        test = f"n < {self.rows}" + (" && n % 3 != 1" if self.has_gaps else "")
        return "\n".join([f"if ({test}) {{", *lines, "}"])

    def _update(self, r, o, f):
        factors = [f"a{each}" if self.has_locals else self._operator(each) for each in range(self.operators)]
        if self.adds_up:
            return f"{r} += {' - '.join(f'{a} * {self._operand(f)}' for a in factors)};"
        chain = "{r} = fma((double) " + ("-" if "-=" in self.form else "") + "{a}, {x}, {r})"
        return (chain if self._as_chain else self.form).format(r=r, a=factors[o], x=self._operand(f)) + ";"

    def arguments(self):
        """Some elements hold an infinity or a NaN, and so may the operator."""
        draw = np.random.default_rng(self.seed)

        def numbers(*shape):
            whole = draw.integers(-8, 9, shape).astype(float)
            return whole * draw.random(shape) * 10.0 ** draw.integers(-6, 6, shape)

        D, u = (
            numbers(self.operators * self.rows * self.steps),
            numbers(self.sweeps, self.count, self.fields * self.steps),
        )
        for element in draw.choice(self.count, self.count // 3):
            u[:, element, draw.choice([0, -1, self.steps - 1])] = draw.choice([np.inf, -np.inf, np.nan])
        D[draw.choice([0, -1])] = np.inf if self.seed % 3 == 0 else 1
        order, mask = draw.permutation(self.count).astype(np.int32), draw.integers(0, 3, self.count, np.int32)
        v = numbers(self.count * self.operators * self.fields * self.rows)
        return [self.count, order, mask, D.astype(np.float32 if self.operator == "float" else float), u, v]

    def fault(self, actual, expected):
        wrong = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
        wrong |= (np.signbit(actual) != np.signbit(expected)) & (expected == 0)
        return f"{wrong.sum()} of {wrong.size} differ, first at {wrong.argmax()}" if wrong.any() else ""


def remark(info):
    return next(each for each in info[0]["optimizations"] if each["step"] == "tensor_cores")


def outcomes(seeds, folder, device=None):
    """For each seed, whether tensor cores ran it, and what is wrong. Without a device, warps.py runs them."""
    cases, serial = [Case(seed) for seed in seeds], okl.Device("Serial")
    if device is None:
        translations = {case: okl.translate(case.source(), "CUDA", case.properties) for case in cases}
        program = warps.Program(translations.values(), folder)
    for case in cases:
        expected, actual = case.arguments(), case.arguments()
        plain = {"compiler_flags": "-O0", "optimize": False, "reassociate": case.properties["reassociate"]}
        serial.buildKernelFromString(case.source(not plain["reassociate"]), case.name, plain)(*expected)
        if device is None:
            program.call(case.name, *actual)
            info = translations[case].info
        else:
            kernel = device.buildKernelFromString(case.source(), case.name, case.properties)
            kernel(*actual)
            info = kernel.info
        yield case.seed, remark(info), case.fault(actual[-1], expected[-1])


def main(first, count, mode=None):
    pipeline.OBSERVERS.append(verify_stage)
    seeds, failed, taken = range(int(first), int(first) + int(count)), 0, 0
    for at in range(0, len(seeds), 20):
        with tempfile.TemporaryDirectory() as folder:
            for seed, said, fault in outcomes(seeds[at : at + 20], Path(folder), mode and okl.Device(mode)):
                failed, taken = failed + bool(fault), taken + said["applied"]
                if fault or not said["applied"]:
                    print(f"seed {seed}: {fault or said['reason']}", flush=True)
    print(f"{failed} of {len(seeds)} seeds failed; {taken} ran on tensor cores")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
