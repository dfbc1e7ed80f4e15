"""Reads a listing of libParanumal's kernels, makes defines and arguments for them, and judges their results.

A listing is JSON. Its `families` has the defines of `hex`, `tet` and `tri`. Each of its `kernels` has a `name`, a
`family`, a `path` in the checkout, a count of `elements`, the names of its `scalars` and of the arrays that are
`written`, and perhaps `defines` and `includes` of its own. If it stores vectors of four without having set one member,
`undefined` names that member for the array, as in `{"gradq": "z"}`.
"""

import json
import math
import re
from pathlib import Path

import numpy as np

PRODUCTION = Path(__file__).with_name("libparanumal.json")
"""The 110 kernels behind the figures of docs/benchmarks.md. It names the commit of libParanumal that they are from."""
VALUES_A_NODE = 36
"""Enough for the largest array of any kernel, from degree 2 up."""
CHECKED_ELEMENTS = 37
"""The size of a mesh that is only checked, and not timed."""
_GPU_ELEMENTS_FOR_ONE_ON_A_CORE = 256
_BLOCK = 256
"""The solvers put as many elements in a block as this many threads can take."""
_TET_CUBATURE = {2: (11, 6), 3: (23, 12), 4: (44, 16), 5: (74, 25), 6: (122, 33), 7: (177, 42)}
"""By degree, the cubature points in the volume and on a face. libParanumal has no rule beyond these."""
_NEED_CUBATURE = re.compile("cub|p_int", re.IGNORECASE)


def sizes(family, degree):
    """The defines that depend on the polynomial degree, as libParanumal's meshes and solvers work them out."""
    points, coarse = degree + 1, max(1, degree // 2)
    if family == "hex":
        faces, nodes, face_nodes, coarse_nodes = 6, points**3, points**2, (coarse + 1) ** 3
        cubature = (points + 1) ** 3, (points + 1) ** 2
        found = {"Nq": points, "cubNq": points + 1, "NqFine": points, "NqCoarse": coarse + 1}
        found |= {"halfN": (points + 1) // 2, "halfC": (points + 2) // 2}
    elif family == "tri":
        faces, nodes, face_nodes = 3, math.comb(degree + 2, 2), points
        coarse_nodes, cubature, found = math.comb(coarse + 2, 2), None, {}
    else:
        faces, nodes, face_nodes = 4, math.comb(degree + 3, 3), math.comb(degree + 2, 2)
        coarse_nodes, cubature, found = math.comb(coarse + 3, 3), _TET_CUBATURE.get(degree), {}
    most = max(nodes, faces * face_nodes)
    found |= {"N": degree, "Np": nodes, "Nfp": face_nodes, "Nfaces": faces, "NfacesNfp": faces * face_nodes}
    found |= {"maxNodes": most, "Nmax": most, "NpFine": nodes, "NpCoarse": coarse_nodes}
    threads = {"NblockV": nodes, "NblockS": most, "NblockVFine": nodes, "NblockVCoarse": coarse_nodes}
    if cubature:
        volume, face = cubature
        found |= {"cubNp": volume, "intNfp": face, "cubNfp": face, "intNfpNfaces": faces * face}
        found |= {"cubMaxNodes": max(nodes, faces * face), "cubMaxNodes1": max(nodes, face)}
        threads |= {"NblockCub": volume, "cubNblockV": volume, "cubNblockS": found["cubMaxNodes"]}
    found |= {name: max(1, _BLOCK // count) for name, count in threads.items()}
    return {f"p_{name}": value for name, value in found.items()}


def entries(listing, root, degree=None):
    """The kernels, each with its `props`. At another degree, a mesh has about as many nodes as the listing's."""
    data = json.loads(listing.read_text(encoding="utf-8"))
    for entry in data["kernels"]:
        defines = data["families"][entry["family"]] | entry.get("defines", {})
        if degree not in (None, defines["p_N"]):
            derived = sizes(entry["family"], degree)
            entry["elements"] = entry["elements"] * defines["p_Np"] // derived["p_Np"] | 1
            kept = [name for name in defines if name in derived or not _NEED_CUBATURE.search(name)]
            defines = {name: derived.get(name, defines[name]) for name in kept}
        entry["props"] = {"defines": defines, "includes": [str(root / path) for path in entry.get("includes", [])]}
        entry.setdefault("undefined", {})
        entry["path"] = root / entry["path"]
    return data["kernels"]


def chosen_entries(options):
    found = entries(options.listing, options.libparanumal, options.degree)
    if chosen := [entry for entry in found if re.search(options.only, entry["name"])]:
        return chosen
    raise SystemExit(f"no kernel's name matches {options.only}")


def request(entry, props):
    """The arguments of `buildKernel`."""
    return entry["path"], entry["name"], entry["props"] | props


def clear_undefined(undefined, arrays):
    """Set to zero the members of a result that an entry lists as `undefined`, since they may hold anything."""
    for name, member in dict(undefined).items():
        arrays[name]["xyzw".index(member) :: 4] = 0


def label(props):
    words = [name if value is True else f"{name} {json.dumps(value)}" for name, value in props.items()]
    return ", ".join(words) or "default"


def indices(name, defines, elements, xp):
    """A ring of elements, each of whose faces touches the same face of the next."""
    size, on_faces = defines["p_Np"], defines["p_Nfp"] * defines["p_Nfaces"]
    if defines["p_Nfaces"] == 6:
        cube = np.arange(size).reshape((defines["p_Nq"],) * 3)
        faces = np.concatenate([cube[0], cube[:, 0], cube[:, :, -1], cube[:, -1], cube[:, :, 0], cube[-1]], None)
    else:
        faces = np.arange(on_faces) * 3 % size
    if name in ("vmapM", "vmapP"):
        return xp.roll(xp.arange(elements)[:, None] * size + xp.asarray(faces), int(name == "vmapP"), 0).ravel()
    if name == "mapP":
        return xp.roll(xp.arange(elements * on_faces), on_faces)
    if name == "GlobalToLocal":
        return xp.arange(elements * size)
    return xp.arange(elements) if re.search("List|Ids", name) else xp.zeros(2 * elements * size)


def elements_on_a_core(entry):
    """The size of the mesh that is timed on one core of a CPU. The entry's own is for a GPU."""
    return max(1, entry["elements"] // _GPU_ELEMENTS_FOR_ONE_ON_A_CORE)


def values_needed(entry, elements):
    """As many as the largest array or operator needs."""
    return max(2**18, VALUES_A_NODE * elements * entry["props"]["defines"]["p_Np"])


def noise_for(entry, elements, xp):
    """Reals near 1."""
    return 1 + 0.1 * xp.random.random(values_needed(entry, elements))


def arguments(entry, kernel, elements, noise, xp):
    """By name and in order. Each array of reals is `noise`, turned by another amount."""
    defines = entry["props"]["defines"]
    nodes = elements * defines["p_Np"]
    integers = {"cubatureOffset": elements * defines.get("p_cubNp", 0), "NUoffset": 3 * nodes, "startElement": 0}
    found = {}
    for at, (name, dtype) in enumerate(kernel.dtypes.items()):
        number = dtype[0] if dtype.names else dtype
        if name not in entry["scalars"]:
            values = xp.roll(noise, 1 + at) if number.kind == "f" else indices(name, defines, elements, xp)
            found[name] = values.astype(number, copy=False)
        elif number.kind == "f":
            found[name] = 0.7
        else:
            found[name] = integers.get(name, elements if "lements" in name else nodes if "ffset" in name else 1)
    return found


def tolerance_for(args):
    """A baseline may fuse other products than we do, and a rounding in any array's type may reach every result."""
    return 1e-4 if any(each.dtype == "f4" for each in args.values() if hasattr(each, "dtype")) else 1e-10


def verdict(ours, baseline, args, written, xp, undefined=()):
    """What is wrong with our result, judged on the elements that the baseline changes and on all the rest."""
    expected = with_copies(args, written)
    baseline(*expected.values())
    changed = {name: expected[name] != args[name] for name in written}
    if not any(bool(mask.any()) for mask in changed.values()):
        return "the baseline wrote nothing"
    ours(*args.values())
    clear_undefined(undefined, expected)
    clear_undefined(undefined, args)
    for name, mask in changed.items():
        right = expected[name][mask].astype("d")
        tolerance = tolerance_for(args) * (float(abs(right).max()) if right.size else 0)
        # An update that cancels exactly in the baseline may leave a rounding error under another fusing of products.
        is_off = ~(abs(args[name].astype("d") - expected[name]) <= tolerance)
        if bool(is_off.any()):
            return f"{name} is wrong" if bool((is_off & mask).any()) else f"{name} has a stray write"
    return ""


def with_copies(args, written):
    return args | {name: args[name].copy() for name in written}
