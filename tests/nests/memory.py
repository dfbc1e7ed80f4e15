"""Places in memory, and the areas that a block divides among its positions."""

from dataclasses import dataclass, replace

from tests.nests.integers import Int, as_int, flat


@dataclass(frozen=True)
class Place:
    """`base[index]`, or the variable `base`."""

    type: str
    base: str
    index: Int | None = None
    is_global: bool = False

    def __str__(self):
        return self.base if self.index is None else f"{self.base}[{self.index}]"

    @property
    def pointer_and_index(self):
        return (f"&{self.base}", as_int(0)) if self.index is None else (self.base, self.index)


@dataclass(frozen=True)
class Area:
    """Memory of one block, with `planes` elements for each position. Different coordinates never meet."""

    type: str
    views: tuple[tuple[str, Int], ...]
    """The pointers that reach it, each with the offset at which it starts."""
    layout: str
    """`planar`, `interleaved`, `subscripts` (one for each coordinate) or `scalar`."""
    planes: int
    extents: tuple[Int, ...]
    fixed: tuple[Int, ...] = ()
    """The last coordinates, in the part of an area that one iteration of an enclosing @inner loop has to itself."""
    is_global: bool = False
    dim_call: str = ""
    """How to reach it by its @dim, if it has one, with `{}` for the coordinates and the plane."""

    def dim_attributes(self, *slower_sizes):
        """The @dim for this layout. Its indices are the coordinates, the plane, and any slower ones."""
        sizes, plane = [*self.extents, self.planes, *slower_sizes], len(self.extents)
        order = [plane, *range(plane), *range(plane + 1, len(sizes))]
        reordering = f" @dimOrder({', '.join(map(str, order))})" if self.layout == "interleaved" else ""
        return f" @dim({', '.join(map(str, sizes))}){reordering}"

    @property
    def free_extents(self):
        return self.extents[: len(self.extents) - len(self.fixed)]

    def part(self, coordinate):
        return replace(self, fixed=(coordinate, *self.fixed))

    def at(self, draft, plane, coordinates, shift=0):
        name, start = draft.choice(self.views)
        coordinates = (*coordinates, *self.fixed)
        if self.layout == "scalar":
            return Place(self.type, name)
        if self.layout == "subscripts":
            slower = [*coordinates[1:], plane] if self.planes > 1 else coordinates[1:]
            return Place(self.type, name + "".join(f"[{index}]" for index in reversed(slower)), coordinates[0])
        if self.dim_call and shift == 0 and draft.chance(0.7):
            return Place(
                self.type, self.dim_call.format(", ".join(map(str, (*coordinates, plane)))), None, self.is_global
            )
        if self.layout == "interleaved":
            offset = flat((plane, *coordinates), (self.planes, *self.extents))
        else:
            offset = flat((*coordinates, plane), (*self.extents, self.planes))
        return Place(self.type, name, start + offset + shift, self.is_global)
