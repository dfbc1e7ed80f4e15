"""Finds in PTX the loads through the read-only cache that may reach an array which the same kernel writes.

Such a load may see stale data. That shows only on a real GPU, and there only at times, but the PTX always shows it.
"""

import re
from collections import defaultdict

_REGISTER = r"%rd\d+"
_PARAMETER = re.compile(rf"\bld\.param\.[ub]64\s+({_REGISTER}), \[(\w+)\]")
_DERIVED = re.compile(rf"\b(?:add|mov|selp|cvta|mad)\.\S+\s+({_REGISTER}),([^;]*);")
_READ_ONLY_LOAD = re.compile(rf"\bld\.global\.nc\S*\s[^;]*\[({_REGISTER})")
_WRITE = re.compile(rf"\b(?:st|atom|red)\.\S+\s[^;]*\[({_REGISTER})")


def stale_parameters(ptx):
    """The names in the PTX of the parameters that are both written through and read by a read-only load."""
    return {name for kernel in ptx.split(".entry ")[1:] for name in _stale_in(kernel)}


def _stale_in(kernel):
    origins = _origins(kernel)
    read, written = (
        {name for register in access.findall(kernel) for name in origins[register]}
        for access in (_READ_ONLY_LOAD, _WRITE)
    )
    return read & written


def _origins(kernel):
    """For each register, the parameters that it may point into. The order of the instructions is ignored."""
    users, origins = defaultdict(list), defaultdict(set)
    for target, operands in _DERIVED.findall(kernel):
        for source in re.findall(_REGISTER, operands):
            users[source].append(target)
    pending = _PARAMETER.findall(kernel)
    while pending:
        register, name = pending.pop()
        if name not in origins[register]:
            origins[register].add(name)
            pending += [(user, name) for user in users[register]]
    return origins
