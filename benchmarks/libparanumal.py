"""Unchanged kernels of a libParanumal checkout beside OCCA's output, on a GPU or under OpenMP."""

import statistics
import warnings
from functools import partial
from importlib import import_module

import numpy as np

import okl_py as okl
from benchmarks import occa
from benchmarks.harness import Table, check, is_close, race, race_on_host
from benchmarks.listing import indices, sizes

# A kernel's file, its name, the data header of its solver, and its number of fields.
AX = ("solvers/elliptic/okl/ellipticAxHex3D", "ellipticAxHex3D", "ellipticBoundary3D", 1)
OTHERS = [
    ("solvers/advection/okl/advectionVolumeHex3D", "advectionVolumeHex3D", "advectionLinear3D", 1),
    ("solvers/advection/okl/advectionSurfaceHex3D", "advectionSurfaceHex3D", "advectionLinear3D", 1),
    ("solvers/acoustics/okl/acousticsVolumeHex3D", "acousticsVolumeHex3D", "acousticsGaussian3D", 4),
    ("solvers/acoustics/okl/acousticsSurfaceHex3D", "acousticsSurfaceHex3D", "acousticsGaussian3D", 4),
    ("solvers/cns/okl/cnsVolumeHex3D", "cnsVolumeHex3D", "cnsGaussian3D", 5),
    ("solvers/cns/okl/cnsGradVolumeHex3D", "cnsGradVolumeHex3D", "cnsGaussian3D", 5),
    ("solvers/cns/okl/cnsGradSurfaceHex3D", "cnsGradSurfaceHex3D", "cnsGaussian3D", 5),
    ("solvers/gradient/okl/gradientVolumeHex3D", "gradientVolumeHex3D", "gradientCos3D", 1),
    ("solvers/elliptic/okl/ellipticAxHex3D", "ellipticPartialAxHex3D", "ellipticBoundary3D", 1),
    ("libs/linAlg/okl/linAlgAXPY", "axpy", None, 1),
    ("libs/linAlg/okl/linAlgAMXPY", "zamxpy", None, 1),
    ("libs/linAlg/okl/linAlgScale", "scale", None, 1),
    ("libs/linAlg/okl/linAlgInnerProd", "innerProd1", None, 1),
]
_INDICES = ("RX RY RZ SX SY SZ TX TY TZ J JW IJW", "G00 G01 G02 G11 G12 G22 GWJ", "NX NY NZ SJ IJ IH WSJ WIJ")
_PER_NODE = {"vgeo": 12, "ggeo": 6, "sgeo": 8, "gradq": 9}
_SCALARS = {"Nblocks": 1024, "alpha": 1.0001, "beta": 0.5, "gamma": 1.4}


def setup(root, entry, points):
    """The path of a kernel, and the properties that its solver builds it with, for hexahedra of `points` an edge."""
    file, _, header, fields = entry
    defines = {f"p_{name}ID": at for names in _INDICES for at, name in enumerate(names.split())}
    defines |= {"dfloat": "double", "pfloat": "float", "dlong": "int", "p_blockSize": 256, "p_dim": 3, "p_half": 0.5}
    defines |= {"p_Nverts": 8, **sizes("hex", points - 1)}
    defines |= {"p_Nvgeo": 12, "p_Nggeo": 6, "p_Nsgeo": 8, "p_Nfields": fields, "p_Ngrads": 9, "p_two": 2.0}
    includes = [str((root / file).parents[1] / "data" / f"{header}.h")] if header else []
    return root / f"{file}.okl", {"defines": defines, "includes": includes}


def arguments_for(kernel, xp, points, nodes, fields):
    """Random data, in arrays no larger than they must be."""
    elements = nodes // points**3
    nodes = elements * points**3
    found = []
    for (name, dtype), slot in zip(kernel.dtypes.items(), kernel._slots, strict=True):
        if not slot.parameter.is_pointer:
            found.append({"Nelements": elements, "N": nodes, **_SCALARS}.get(name, 0.7))
        elif dtype.kind == "i":
            found.append(indices(name, sizes("hex", points - 1), elements, xp).astype(dtype))
        else:
            small = name in ("DT", "S", "MM", "LIFT", "dot")
            found.append(
                1 + xp.random.random(4096 if small else nodes * _PER_NODE.get(name, fields if "q" in name else 1))
            )
    return found


def contenders(options, device, path, name, props, arguments):
    kernel = device.buildKernel(path, name, {**props, "compiler": options.compiler})
    if device.mode == "CUDA":
        baseline = device.buildKernel(path, name, {**props, "optimize": False})
        theirs = occa.on_gpu(options.occa, path, name, props, baseline, arguments)
    else:
        theirs = occa.on_cpu(options.occa, path, name, props, device, arguments)
        arguments = [device.wrap_memory(a) if isinstance(a, np.ndarray) else a for a in arguments]
    return {"okl_py": partial(kernel, *arguments), "OCCA": theirs}


def compare(options, device, entry, points, nodes):
    """Seconds for ours and for OCCA's, and whether OCCA's result is that of the loops as plain C. Ours must be."""
    xp, (_, name, header, fields) = import_module("cupy" if device.mode == "CUDA" else "numpy"), entry
    path, props = setup(options.libparanumal, entry, points)
    serial = okl.Device("Serial").buildKernel(path, name, {**props, "optimize": False})
    arguments = arguments_for(serial, xp, points, nodes if header else 8 * nodes, fields)
    reference = [np.array(a.get() if hasattr(a, "get") else a) if hasattr(a, "shape") else a for a in arguments]
    serial(*reference)
    racers = contenders(options, device, path, name, props, arguments)
    output, before, expected = arguments[-1], arguments[-1].copy(), xp.asarray(reference[-1])
    racers["okl_py"]()
    check(name, output, expected)
    output[...] = before
    racers["OCCA"]()
    agrees = is_close(output, expected)
    return (race(racers) if device.mode == "CUDA" else race_on_host(racers, rounds=21, pick=min)), agrees


def tables(options, device, nodes):
    warnings.simplefilter("ignore", okl.OklWarning)
    title = f"libParanumal on {device.mode}, {device.name}, in microseconds"
    table = Table(title, ["kernel", "points an edge", "okl_py", "OCCA", "OCCA's result", "speed-up"])
    for entry, points in [*((AX, points) for points in (6, 8, 10, 12)), *((entry, 6) for entry in OTHERS)]:
        times, agrees = compare(options, device, entry, points, nodes if entry is AX else nodes // 4)
        ours, theirs = times["okl_py"] * 1e6, times["OCCA"] * 1e6
        table.add(entry[1], points if entry[2] else None, ours, theirs, "right" if agrees else "wrong", theirs / ours)
    mean = statistics.geometric_mean(row[-1] for row in table.rows[-len(OTHERS) :])
    table.add(f"geometric mean of the last {len(OTHERS)}", None, None, None, None, mean)
    return [table]


def run(options):
    return tables(options, okl.Device("CUDA"), 2**24)


def run_openmp(options):
    return tables(options, okl.Device("OpenMP"), 2**20)


def run_tuning(options):
    """The tuner's choice of min_blocks, beside a sweep that does not use the tuner."""
    import cupy

    device, choices = okl.Device("CUDA"), [0, 1, 2, 3, 4, 5, 6, 8, 10, 12]
    table = Table(
        f"Tuning min_blocks of {AX[1]} on {device.name}",
        ["points an edge", "tuner's choice", "sweep's best", "time to the best", "speed-up on the default"],
    )
    for points in (8, 10, 12):
        path, props = setup(options.libparanumal, AX, points)
        kernels = {choice: device.buildKernel(path, AX[1], {**props, "min_blocks": choice}) for choice in choices}
        arguments = arguments_for(kernels[0], cupy, points, 2**24, 1)
        tuned = okl.tune(
            path, AX[1], arguments, {"min_blocks": choices[1:]}, props, device=device, resume=False, quiet=True
        )
        times = race({choice: partial(kernel, *arguments) for choice, kernel in kernels.items()})
        chosen, best = tuned.best.config.get("min_blocks", 0), min(times, key=times.get)
        table.add(points, chosen, best, times[chosen] / times[best], times[0] / times[chosen])
    return [table]
