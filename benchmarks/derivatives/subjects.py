"""The kernels that the suite derives, with their arguments."""

import re
from typing import NamedTuple

from benchmarks import listing
from benchmarks.textbook.suite import EVERY_CASE

_INTEGER_RESULTS = ("scan", "histogram")
_CHECKED_ELEMENTS = 37
_GPU_ELEMENTS_FOR_ONE_ON_A_CORE = 256
_FIELD = re.compile("[qQU]")
"""libParanumal has one of these in the name of each field of a solution, and in that of no array of the mesh."""


class Production(NamedTuple):
    entry: dict

    @property
    def name(self):
        return self.entry["name"]

    @property
    def group(self):
        return self.entry["family"]

    @property
    def undefined(self):
        return self.entry["undefined"]

    def request(self, props):
        return listing.request(self.entry, props)

    def fields(self, reals):
        """The arrays that a solver differentiates, if its mesh stays as it is."""
        return [name for name in reals if _FIELD.search(name) or name in self.entry["written"]]

    def arguments(self, kernel, xp):
        """The arguments by name, and whether they are large enough to time."""
        mode, elements = kernel.device.mode, self.entry["elements"]
        if mode != "CUDA":
            elements = max(1, elements // _GPU_ELEMENTS_FOR_ONE_ON_A_CORE) if mode == "Serial" else _CHECKED_ELEMENTS
        noise = listing.noise_for(self.entry, elements, xp)
        args = listing.arguments(self.entry, kernel, elements, noise, xp)
        if "sgeo" in args:  # If all normals pointed one way, an upwind flux would be nothing but rounding errors.
            args["sgeo"] *= xp.sign(noise - 1.05)
        return args, mode in ("CUDA", "Serial")


class Textbook(NamedTuple):
    name: str
    group = "textbook"
    undefined = ()

    def request(self, props):
        return EVERY_CASE[self.name].request(props)

    def fields(self, reals):
        return None

    def arguments(self, kernel, xp):
        """Cases that are bound by arithmetic stay small, since their adjoints may make an atomic for each term."""
        case, mode = EVERY_CASE[self.name], kernel.device.mode
        problem, larger = case.problem(xp, False), {"CUDA": case.problem, "Serial": case.on_one_core}.get(mode)
        is_timed = bool(larger) and not problem.flops
        return dict(zip(kernel.dtypes, (larger(xp, True) if is_timed else problem).args, strict=True)), is_timed


def chosen_subjects(options):
    """`wave7` comes first, and the production kernels are there only if there is a checkout."""
    cases = [Textbook(name) for name in EVERY_CASE if name not in (*_INTEGER_RESULTS, "wave7")]
    entries = listing.entries(options.listing, options.libparanumal, options.degree) if options.libparanumal else []
    every = [Textbook("wave7"), *map(Production, entries), *cases]
    if chosen := [
        each for each in every if re.search(options.only, each.name) or re.fullmatch(options.only, each.group)
    ]:
        return chosen
    raise SystemExit(f"no kernel's name or group matches {options.only}")
