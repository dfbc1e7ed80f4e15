"""A generated program, and its text as OKL. A statement is a line of text or one of the classes here."""

from dataclasses import dataclass, field

import numpy as np

MULTIPLY_ADDS = [
    "#define MULTIPLY_ADD(type, a, b, c) ((a) * (b) + (c))",
    "#define ADD_PRODUCT(type, sum, a, b) sum += (a) * (b)",
]
"""A program marks with these what the compiler is to fuse, so that the oracle need not know the rule."""


@dataclass
class Compound:
    """`head { body } tail`"""

    head: str
    body: list
    tail: str = ""


@dataclass
class Parallel:
    """`for (int start; condition; step; attribute) { body }`. An @inner loop has an axis."""

    start: str
    condition: str
    step: str
    attribute: str
    axis: int | None = None
    body: list = field(default_factory=list)


@dataclass
class PerPosition:
    """A variable for each position, named `own<number>`: @exclusive, or else a local that lives across a barrier."""

    type: str
    name: str
    dimensions: str = ""
    init: str = ""
    exclusive: bool = True


@dataclass
class Barrier:
    pass


@dataclass
class Uniform:
    """A line that controls a loop around a barrier, and that all positions run alike."""

    text: str


@dataclass
class Program:
    seed: int
    helpers: list[str]
    parameters: list[str]
    values: list
    """The arguments. Two that are aliases are one array."""
    body: list
    properties: dict
    features: set[str]

    @property
    def name(self):
        return f"nest{self.seed}"

    @property
    def parameter_names(self):
        return [parameter.partition("*")[2].partition(" ")[0] or parameter.split()[-1] for parameter in self.parameters]

    def arguments(self):
        """Fresh copies, with the same aliases."""
        copies = {id(value): value.copy() for value in self.values if isinstance(value, np.ndarray)}
        return [copies.get(id(value), value) for value in self.values]

    def okl(self):
        kernel = Compound(f"@kernel void {self.name}({', '.join(self.parameters)})", self.body)
        return "\n".join([*MULTIPLY_ADDS, *self.helpers, *lines([kernel]), ""])


def inside(loops, body):
    """`body` within copies of some parallel loops, of which the first is outermost."""
    for loop in reversed(loops):
        body = [Parallel(loop.start, loop.condition, loop.step, loop.attribute, loop.axis, body)]
    return body


def lines(body):
    for statement in body:
        match statement:
            case Compound(head, inner, tail):
                yield f"{head} {{".lstrip()
                yield from (f"  {line}" for line in lines(inner))
                yield f"}} {tail}".rstrip()
            case Parallel(start, condition, step, attribute, _, inner):
                yield from lines([Compound(f"for (int {start}; {condition}; {step}; {attribute})", inner)])
            case PerPosition(type, name, dimensions, init, exclusive):
                yield f"{'@exclusive ' if exclusive else ''}{type} {name}{dimensions}{f' = {init}' if init else ''};"
            case Barrier():
                yield "@barrier();"
            case Uniform(text):
                yield text
            case _:
                yield statement
