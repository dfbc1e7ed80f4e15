"""Derives a kernel, and holds its tangent to finite differences and its adjoint to the dot-product test."""

import warnings

import numpy as np

import okl_py as okl
from okl_py.config.options import Options
from okl_py.diagnostics import Source
from okl_py.translation.deriving import derive_kernel

_STEP = 1e-6
_QUICK_BUILD = {"compiler_flags": "-O0"}


def derived(text, name="k", props=None, **how):
    return derive_kernel(Source("k.okl", text), name, "Serial", Options.parse(props or {}, "Serial"), **how)[0]


def body_of(text, **how):
    """The derived kernel's statements on one line."""
    return " ".join(derived(text, **how).text.partition("@kernel")[2].partition(") {\n")[2].split())


def _run(device, source, args, derivatives):
    """Runs a derived kernel on copies, and gives the originals and the derivatives as it leaves them."""
    args, derivatives = ({name: _copy(value) for name, value in each.items()} for each in (args, derivatives))
    kernel, values = device.buildKernelFromString(source.text, source.name, _QUICK_BUILD), []
    for parameter in source.parameters:
        original = args[parameter.of]
        if parameter.role == "work":
            values.append(np.tile(np.full_like(original, 77).ravel(), parameter.copies))
            values[-1] = values[-1].reshape(original.shape) if parameter.copies == 1 else values[-1]
        elif parameter.role == "length":
            values.append(original.nbytes // kernel.dtypes[parameter.of].itemsize)
        else:
            values.append(original if parameter.role == "original" else derivatives[parameter.of])
    kernel(*values)
    return args, derivatives


def _copy(value):
    return value.copy() if isinstance(value, np.ndarray) else value


def _noise(rng, like):
    return rng.standard_normal(like.shape).astype(like.dtype) if isinstance(like, np.ndarray) else rng.standard_normal()


def _dot(first, second):
    return sum(float(np.sum(np.asarray(first[name], float) * second[name])) for name in first if name in second)


def check(device, text, args, name="k", wrt=None, props=None, fresh=False, differences=True, tolerance=1e-9):
    """`args` has the arguments by name and in order. Gives the adjoint's source."""
    rng = np.random.default_rng(0)
    tangent = derived(text, name, props, tangent=True, wrt=wrt)
    adjoint = derived(text, name, props, wrt=wrt, fresh=fresh)
    changes = {p.of: _noise(rng, args[p.of]) for p in tangent.parameters if p.role == "tangent"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", okl.OklWarning)
        original = okl.Device("Serial").buildKernelFromString(text, name, _QUICK_BUILD | (props or {}))

        def results(step):
            moved = {
                name: value + step * changes[name] if name in changes else _copy(value) for name, value in args.items()
            }
            original(*moved.values())
            return moved

        plain = results(0)
        outputs = [name for name in changes if not np.array_equal(plain[name], args[name])]
        if fresh:
            changes |= {name: 0 * changes[name] for name in outputs if wrt is not None and name not in wrt}
        values, pushed = _run(device, tangent, args, changes)
        for key, value in plain.items():
            np.testing.assert_allclose(values[key], value, rtol=1e3 * tolerance, atol=1e3 * tolerance, err_msg=key)
        if differences:
            above, below = results(_STEP), results(-_STEP)
            for key in outputs:
                np.testing.assert_allclose(
                    pushed[key], (above[key] - below[key]) / (2 * _STEP), rtol=1e-5, atol=1e-6, err_msg=key
                )
        weights = {key: _noise(rng, np.atleast_1d(args[key])) * (key in outputs or not fresh) for key in changes}
        unchanged, pulled = _run(device, adjoint, args, weights)
    for key, value in args.items():
        np.testing.assert_array_equal(unchanged[key], value, err_msg=key)
    scale = _dot(*({key: abs(value) for key, value in each.items()} for each in (pushed, weights)))
    assert outputs
    assert abs(_dot(pushed, weights) - _dot(changes, pulled)) <= tolerance * scale
    return adjoint


def kernel_with(body, helpers=""):
    parameters = "const int n, const double a, const int *pick, const double *x, const double *w, double *y, double *z"
    return f"{helpers}\n@kernel void k({parameters}) {{\n{body}\n}}"
