"""The kernels that the cost model is fitted to, each with a way to make its arguments."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import listing

KERNELS = Path(__file__).with_name("kernels")
ROOT = KERNELS.parents[2]
OTHER_DEGREES = {"tet": (3, 6), "hex": (4,), "tri": (7,)}
"""Every third production kernel is also timed at each of these, if libParanumal has it at that degree."""
_QUADRILATERAL = {"N": 7, "Nq": 8, "Np": 64, "Nfp": 8, "Nfaces": 4, "NfacesNfp": 32, "maxNodes": 64, "Nmax": 64}
_QUADRILATERAL |= {"Nvgeo": 7, "JWID": 5, "IJWID": 6, "Nsgeo": 7, "WSJID": 5, "WIJID": 6, "NblockV": 4, "NblockS": 4}
_QUADRILATERAL |= {"cubNq": 9, "cubNp": 81, "NqFine": 8, "NpFine": 64, "NqCoarse": 4, "NpCoarse": 16}


class Case(NamedTuple):
    name: str
    family: str
    """Its row in the report: a kind of mesh, the same at another degree, or `other`."""
    group: str
    """Kernels that are alike, such as those of one solver. Cross-validation leaves out a whole group at a time."""
    path: Path
    kernel: str
    props: dict
    written: tuple
    arguments: Callable
    """Given a built kernel, NumPy or CuPy, and whether to fill a GPU, it makes the arguments by name."""


def every(checkout):
    """All the cases, the most important first. With no checkout of libParanumal there are only our own."""
    if checkout is None:
        return list(own())
    return [*own(), *production(checkout), *on_quadrilaterals(checkout), *at_other_degrees(checkout)]


def production(checkout):
    return [_listed(entry, entry["name"], entry["family"]) for entry in listing.entries(listing.PRODUCTION, checkout)]


def at_other_degrees(checkout):
    found = []
    for family, degrees in OTHER_DEGREES.items():
        for degree in degrees:
            entries = [
                each for each in listing.entries(listing.PRODUCTION, checkout, degree) if each["family"] == family
            ]
            found += [_listed(each, f"{each['name']}, degree {degree}", "degrees") for each in entries[degree % 3 :: 3]]
    return found


def on_quadrilaterals(checkout):
    """But for the preconditioner's, each kernel for triangles has a twin with the same scalars and results."""
    found = []
    for entry in listing.entries(listing.PRODUCTION, checkout):
        name, path = (str(entry[key]).replace("Tri2D", "Quad2D") for key in ("name", "path"))
        if entry["family"] == "tri" and "Precon" not in name:
            defines = entry["props"]["defines"] | {f"p_{key}": value for key, value in _QUADRILATERAL.items()}
            twin = {"name": name, "path": Path(path), "elements": 32771, "props": entry["props"] | {"defines": defines}}
            found.append(_listed(entry | twin, name, "quad"))
    return found


def _listed(entry, name, family):
    solver = entry["path"].parents[1].name
    arguments = partial(_listed_arguments, entry)
    return Case(name, family, solver, entry["path"], entry["name"], entry["props"], tuple(entry["written"]), arguments)


def _listed_arguments(entry, kernel, xp, is_large):
    elements = entry["elements"] if is_large else 37
    return listing.arguments(entry, kernel, elements, listing.noise_for(entry, elements, xp), xp)


def _own_arguments(make, sizes, kernel, xp, is_large):
    """`make` gives numbers and arrays by name. A `_Noise` stands for an array of random numbers."""
    given = make(xp, sizes[is_large])
    found = {}
    for name, dtype in kernel.dtypes.items():
        value = given[name]
        if isinstance(value, _Noise):
            number = dtype[0] if dtype.names else dtype
            value = (xp.random.random(int(value)) * (1 if number.kind == "f" else 10)).astype(number)
        found[name] = value
    return found


class _Noise(int):
    """So many random numbers, of the type that the kernel takes."""


def _noise(**counts):
    return {name: _Noise(count) for name, count in counts.items()}


# Each of these makes the arguments of some kernels, for one size.


def _wave(xp, n):
    return {"nx": n, "ny": n, "nz": n} | _noise(c2=n**3, prev=n**3, u=n**3, next=n**3)


def _heat(xp, n):
    return {"rows": n - 2, "columns": n, "rate": 0.1} | _noise(u=n * n, next=n * n)


def _lbm(xp, n):
    return {"nx": n, "ny": n, "nz": n, "omega": 1.25} | _noise(src=19 * n**3, dst=19 * n**3)


def _neighbours(xp, side, offsets):
    index = xp.arange(side**3, dtype="i").reshape(side, side, side)
    return xp.stack([xp.roll(index, offset, (0, 1, 2)).ravel() for offset in offsets])


def _sparse(is_regular, xp, side):
    """A 27-point operator, or rows whose lengths are log-normal with a mean of 27."""
    rows = side**3
    if is_regular:
        lengths = np.full(rows, 27)
        indices = _neighbours(xp, side, itertools.product((-1, 0, 1), repeat=3)).T.ravel()
    else:
        lengths = np.random.default_rng(0).lognormal(2.8, 1, rows).astype(int).clip(1, min(2000, rows))
        row = xp.asarray(np.repeat(np.arange(rows, dtype="i"), lengths))
        indices = (row + (xp.random.random(len(row)) * 40000).astype("i") - 20000) % rows
    indptr = xp.asarray(np.r_[0, lengths.cumsum()], "i")
    return {"rows": rows, "indptr": indptr, "indices": indices} | _noise(data=len(indices), x=rows, y=rows)


def _lj(xp, side):
    """A jittered cubic lattice, with 80 neighbours listed for each atom."""
    n, spacing = side**3, 1.077
    near = [offset for offset in itertools.product(range(-2, 3), repeat=3) if 0 < np.dot(offset, offset) <= 6]
    lattice = xp.asarray(np.indices((side,) * 3).reshape(3, n).T.copy())
    found = {"n": n, "most": len(near), "box": side * spacing, "cutoff": 2.5, "count": xp.full(n, len(near), "i")}
    found |= {"pos": (lattice * spacing + xp.random.random((n, 3)) / 10).astype("f")}
    return found | {"neighbour": _neighbours(xp, side, near).ravel()} | _noise(force=3 * n, energy=1)


def _nbody(xp, n):
    return {"n": n, "eps2": 0.01} | _noise(body=4 * n, acc=4 * n)


def _rows(cols, xp, size):
    return {"rows": size // cols, "cols": cols} | _noise(x=size, y=size, gain=cols, bias=cols)


def _matmul(xp, n):
    return dict.fromkeys("mnkMNK", n) | _noise(A=n * n, B=n * n, C=n * n)


def _transpose(xp, n):
    return {"rows": n, "cols": n} | _noise(a=n * n, b=n * n)


def _gemv(xp, m):
    return {"m": m, "n": 128} | _noise(A=128 * m, x=128, y=m)


def _flat(xp, n):
    return {"n": n, "lo": 0, "hi": 1} | _noise(x=n, y=n, taps=33, counts=256)


def _nearest(xp, n):
    return {"n": n} | _noise(points=8 * n, centres=256, distance=n)


def _add_rows(xp, rows):
    order = xp.asarray(np.random.default_rng(0).permutation(rows), "i")
    return {"rows": rows, "list": order} | _noise(x=64 * rows, table=64 * rows)


def _elements(nodes, matrices, xp, size):
    """Elements of so many nodes, with so many numbers of matrices for each."""
    elements = size // nodes
    fields = dict.fromkeys(("u", "v", "w", "out", "rate"), nodes * elements)
    return {"elements": elements} | _noise(D=max(matrices * elements, 3 * nodes**2), speeds=3 * elements, **fields)


def _own(group, file, kernel, written, make, sizes, label="", **defines):
    """`sizes` has one for a quick check and one that fills a GPU."""
    path = ROOT / file if "/" in file else KERNELS / file
    details = [f"{name} {value}" for name, value in defines.items()]
    name = ", ".join(filter(None, [f"{path.stem}.{kernel}", label, *details]))
    return Case(
        name, "other", group, path, kernel, {"defines": defines}, (written,), partial(_own_arguments, make, sizes)
    )


def own():
    """The project's own kernels, which are of other kinds than finite elements for the most part."""
    cube, square, many, bodies = (21, 384), (70, 8192), (8192, 2**26), (300, 132 * 512)
    for kernel in ("wave7", "wave25", "by_rows", "flat", "by_planes"):
        yield _own("stencils", "wave.okl", kernel, "next", _wave, cube)
    for kernel, radius in itertools.product(("untiled", "march"), (1, 4)):
        yield _own("stencils", "wave_by_hand.okl", kernel, "next", _wave, cube, R=radius)
    yield _own("stencils", "examples/heat.okl", "step", "next", _heat, square)
    yield _own("stencils", "lbm.okl", "lbm", "dst", _lbm, (6, 192))
    yield _own("stencils", "others.okl", "filter", "y", _flat, many)
    for kernel, label in itertools.product(("spmv_row", "spmv_warp", "spmv_lanes"), ("regular", "ragged")):
        yield _own("sparse", "spmv.okl", kernel, "y", partial(_sparse, label == "regular"), (7, 128), label)
    yield _own("sparse", "others.okl", "add_rows", "table", _add_rows, (70, 2**19))
    yield _own("particles", "lj.okl", "lj", "force", _lj, (7, 100))
    yield _own("particles", "nbody.okl", "nbody", "acc", _nbody, bodies)
    yield _own("particles", "others.okl", "nearest", "distance", _nearest, (300, 2**23))
    for kernel, cols, block in (
        ("softmax", 4096, 256),
        ("softmax", 256, 256),
        ("softmax", 256, 32),
        ("layernorm", 4096, 256),
    ):
        yield _own("rows", "rows.okl", kernel, "y", partial(_rows, cols), many, f"{cols} columns", B=block)
    yield _own("rows", "rows_by_hand.okl", "softmax", "y", partial(_rows, 4096), many, COLS=4096)
    yield _own("rows", "others.okl", "scan", "y", _flat, many)
    yield _own("rows", "histogram.okl", "histogram", "counts", _flat, (8192, 2**22))
    for file, real in itertools.product(("dense.okl", "dense_by_hand.okl"), ("float", "double")):
        yield _own("products", file, "matmul", "C", _matmul, (37, 2048), real=real)
    yield _own("products", "examples/matmul.okl", "matmul", "C", _matmul, (37, 2048))
    for kernel in ("gemv_rows", "gemv_columns"):
        yield _own("products", "others.okl", kernel, "y", _gemv, (300, 2**20))
    yield _own("transposes", "dense.okl", "transpose", "b", _transpose, square)
    for kernel in ("transpose", "transpose_shared"):
        yield _own("transposes", "dense_by_hand.okl", kernel, "b", _transpose, square)
    for nodes in (10, 20, 35, 84):
        make = partial(_elements, nodes, 0)
        yield _own("operators", "examples/advection.okl", "advect", "rate", make, (3000, 2**23), NODES=nodes)
    for nodes in (6, 20):
        make = partial(_elements, nodes, nodes**2)
        yield _own("operators", "others.okl", "batched", "v", make, (3000, 2**22), NODES=nodes)
    yield _own("operators", "benchmarks/kernels.okl", "hexahedron", "out", partial(_elements, 512, 0), (8192, 2**24))
