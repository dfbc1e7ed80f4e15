"""The kernels that the suite derives, with their arguments."""

import re
from typing import NamedTuple

import numpy as np

from benchmarks import listing
from benchmarks.textbook.suite import EVERY_CASE

_INTEGER_RESULTS = ("scan", "histogram")
_TIMED_ELEMENTS_FOR_ONE_CHECKED = 8
"""The test holds several copies of every array, for which a GPU has no room at the size that is timed."""
_SLOWEST_TO_BUILD = "Cub", "^(bns|cns)", "Surface|Ipdg|Diffusion"
_FIELD = re.compile("[qQU]")
"""libParanumal has one of these in the name of each field of a solution, and in that of no array of the mesh."""


class Production(NamedTuple):
    entry: dict
    times_all_derivatives: bool = True
    """Whether its tangent is timed too, and a second adjoint for only the fields."""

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
        others = [*self.entry["written"], *(["P"] if self.name.startswith("ins") else [])]  # There P is the pressure.
        fields = [name for name in reals if _FIELD.search(name) or name in others]
        return fields if self.times_all_derivatives else None

    def is_timed(self, mode):
        return mode in ("CUDA", "Serial")

    def arguments(self, kernel, xp, for_timing):
        """The arguments by name."""
        mode, elements = kernel.device.mode, self.entry["elements"]
        if mode == "CUDA":
            elements = elements if for_timing else elements // _TIMED_ELEMENTS_FOR_ONE_CHECKED | 1
        else:
            elements = listing.elements_on_a_core(self.entry) if for_timing else listing.CHECKED_ELEMENTS
        noise = listing.noise_for(self.entry, elements, xp)
        args = listing.arguments(self.entry, kernel, elements, noise, xp)
        if "sgeo" in args:  # If all normals pointed one way, an upwind flux would be nothing but rounding errors.
            args["sgeo"] *= xp.sign(noise - 1.05)
        return args


class Textbook(NamedTuple):
    name: str
    group = "textbook"
    undefined = ()
    times_all_derivatives = True

    def request(self, props):
        return EVERY_CASE[self.name].request(props)

    def fields(self, reals):
        return None

    def _large_problem(self, mode):
        return {"CUDA": EVERY_CASE[self.name].problem, "Serial": EVERY_CASE[self.name].on_one_core}.get(mode)

    def is_timed(self, mode):
        """Cases that are bound by arithmetic are not, since their adjoints may make an atomic for each term."""
        return bool(self._large_problem(mode)) and not EVERY_CASE[self.name].problem(np, False).flops

    def arguments(self, kernel, xp, for_timing):
        make = self._large_problem(kernel.device.mode) if for_timing else EVERY_CASE[self.name].problem
        return dict(zip(kernel.dtypes, make(xp, for_timing).args, strict=True))


def chosen_subjects(options):
    """The production kernels are there only if there is a checkout. Slow builds come first, and triangles last."""
    cases = [Textbook(name) for name in EVERY_CASE if name not in (*_INTEGER_RESULTS, "wave7")]
    entries = listing.entries(options.listing, options.libparanumal, options.degree) if options.libparanumal else []
    entries.sort(key=lambda entry: [not re.search(pattern, entry["name"]) for pattern in _SLOWEST_TO_BUILD])
    kernels = [Production(entry, not options.settled) for entry in entries]
    triangles = [each for each in kernels if each.group == "tri"]
    every = [Textbook("wave7"), *(each for each in kernels if each.group != "tri"), *cases, *triangles]
    if chosen := [
        each for each in every if re.search(options.only, each.name) or re.fullmatch(options.only, each.group)
    ]:
        return chosen
    raise SystemExit(f"no kernel's name or group matches {options.only}")
