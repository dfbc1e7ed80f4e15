"""wave7 in NVIDIA's Warp, which derives its adjoint. This needs `pip install warp-lang`."""

from functools import partial

import warp as wp

Field = wp.array3d(dtype=float)


@wp.kernel
def wave7(c2: Field, prev: Field, u: Field, later: Field):
    z, y, x = wp.tid()
    k, j, i = z + 1, y + 1, x + 1
    around = u[k, j, i - 1] + u[k, j, i + 1] + u[k, j - 1, i] + u[k, j + 1, i] + u[k - 1, j, i] + u[k + 1, j, i]
    later[k, j, i] = 2.0 * u[k, j, i] - prev[k, j, i] + c2[k, j, i] * (around - 6.0 * u[k, j, i])


def launches(values):
    """The forward and the adjoint launch on the CPU, on NumPy's arrays as they are named in our adjoint."""
    names = "c2", "prev", "u", "next"
    arrays, gradients = (
        [wp.array(values[prefix + name], dtype=float, device="cpu", copy=False) for name in names]
        for prefix in ("", "grad_")
    )
    forward = partial(wp.launch, wave7, [size - 2 for size in values["u"].shape], arrays, device="cpu")
    return forward, partial(forward, adj_inputs=gradients, adjoint=True)
