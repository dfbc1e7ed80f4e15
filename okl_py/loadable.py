"""All that the runtime needs to know of a translated kernel or file, as plain data that the cache can store."""

from __future__ import annotations

from dataclasses import dataclass, field
from struct import calcsize
from typing import Any

Layout = Any
"""A type: a number's code in NumPy, `[element, length]`, or a dict of `names`, `formats`, `offsets`,
`itemsize`. None for `void`."""
Size = Any
"""One size of a `@dim`: a number, a parameter's name, or `[operator, left, right]`. None if it is anything else."""
FAILURE_BYTES = 1024
"""The size of the buffer for a failed `assert` on OpenCL: an `int` that is then not zero, and the message."""
CHECKED_SPACES = ("global", "shared", "private")
"""The address spaces that the Check mode knows, in the order of `Space` in the checker's records.h."""


@dataclass(frozen=True)
class Parameter:
    name: str
    declaration: str
    """Its type as C spells it."""
    layout: Layout
    """For a pointer, that of its target."""
    is_pointer: bool
    writable: bool = False
    restrict: bool = False
    alignment: int = 1
    is_read: bool = True
    is_written: bool = False
    """Whether the kernel may write through it. One that is `writable` may in fact be only read."""
    shape: list[Size] | None = None
    """What its `@dim` says, in NumPy's order: the slowest axis first."""


@dataclass(frozen=True)
class Entry:
    """A device kernel."""

    symbol: str
    codes: list[str]
    """The `struct` code of each argument; `P` for a pointer."""
    offsets: list[int]
    """Where each argument lies when all are packed as a C struct, and last that struct's size."""
    block: list[int] | None = None
    bound: list[int] | None = None
    shared_bytes: int = 0
    dynamic_shared: int = 0
    cluster: list[int] | None = None
    deciders: list[int] | None = None
    """The positions of the arguments that its block is computed from."""
    folded: list[list[int]] | None = None
    """For a specialization, the position and value of each built-in argument of the launch that it replaces."""
    private_bytes: int = 0
    """What the variables of one work-item take."""
    probes: dict[str, Any] | None = None
    """In the Check mode, the table of `passes/instrument/probes.py`."""
    reports_failure: bool = False
    """On OpenCL, whether it takes a buffer of `FAILURE_BYTES` after its arguments."""

    @property
    def format(self) -> str:
        """The `struct` format that packs the arguments."""
        parts = ["="]
        for code, start, end in zip(self.codes, self.offsets, self.offsets[1:], strict=False):
            code = code.replace("P", "q")  # Host code may move a null pointer backwards.
            parts.append(f"{code}{end - start - calcsize(f'={code}')}x")
        return "".join(parts)


@dataclass(frozen=True)
class PrintedLaunch:
    """A launch among the lines of a launcher. Its grid, block and values are lists of Python expressions."""

    depth: int
    symbol: str
    grid: list[str]
    block: list[str]
    values: list[str]
    is_last: bool = True
    """False for a chunk of a grid, which further chunks may follow."""


@dataclass(frozen=True)
class Launcher:
    """A kernel's host code, in Python. Every name that it takes from the source starts with `host_`."""

    source: str = ""
    """A module."""
    name: str = ""
    """The module's generator, which yields the symbol, grid, block and values of each launch."""
    parameters: list[str] = field(default_factory=list)
    inline: list[str | PrintedLaunch] | None = None
    """The lines of that generator's body, if a call launches at most one grid. The binder pastes them in."""

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Launcher:
        lines = data["inline"]
        inline = lines and [line if isinstance(line, str) else PrintedLaunch(**line) for line in lines]
        return cls(**{**data, "inline": inline})


@dataclass(frozen=True)
class ContestEntry:
    """A symbol that host code launches as it does a device kernel, but for which the runtime chooses a contender."""

    symbol: str
    as_written: str
    """The symbol of the nest's own device kernel, which is the first contender."""
    launcher: Launcher
    """The host code that launches that one. Like every contender's, it takes the arguments of the contest's call."""


@dataclass(frozen=True)
class Loadable:
    name: str
    parameters: list[Parameter]
    entries: list[Entry]
    source: str
    extension: str
    launcher: Launcher = Launcher()
    info: list[dict[str, Any]] = field(default_factory=list)
    comment: str = ""
    """The one that stands before the kernel in the source."""
    members: list[Loadable] = field(default_factory=list)
    """For a whole file, its kernels. They have no `source` of their own."""
    contests: list[ContestEntry] = field(default_factory=list)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Loadable:
        parts: dict[str, Any] = {
            "parameters": [Parameter(**fields) for fields in data["parameters"]],
            "entries": [Entry(**fields) for fields in data["entries"]],
            "launcher": Launcher.from_json(data["launcher"]),
            "members": [cls.from_json(member) for member in data["members"]],
            "contests": [
                ContestEntry(**fields | {"launcher": Launcher.from_json(fields["launcher"])})
                for fields in data["contests"]
            ],
        }
        return cls(**data | parts)


@dataclass(frozen=True)
class Specialization:
    """A request for what is to run in the place of one device kernel, for one shape of block."""

    symbol: str
    block: tuple[int, ...]
    values: tuple[tuple[int, int], ...] | None
    """The position and value of each argument to fold in. None: as many as `block` implies."""
