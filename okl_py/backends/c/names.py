"""Chooses names for generated code: the user's own, unless that is reserved or already visible."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache


class Names:
    """No name ever hides another, so passes may move declarations between scopes freely."""

    def __init__(self, is_reserved: Callable[[str], bool], declared: Iterable[str] = ()) -> None:
        """`declared` are names that headers take at file scope. A local may hide those."""
        self._is_reserved = cache(is_reserved)
        self._of: dict[object, str] = {}
        self._locals: dict[object, str] = {}
        self._file_scope: set[str] = set()
        self._visible: set[str] = set()
        self._opened: list[str] = []
        self._ever = set(declared)
        self._next_suffix: dict[str, int] = {}

    def __contains__(self, thing: object) -> bool:
        return thing in self._locals or thing in self._of

    def __getitem__(self, thing: object) -> str:
        return self._locals.get(thing) or self._of[thing]

    def follow(self, earlier: Names, is_shared: Callable[[object], bool]) -> None:
        """Name code that comes after `earlier`'s in one file. Things that are not shared get new names."""
        self._of |= {thing: name for thing, name in earlier._of.items() if is_shared(thing)}
        self._file_scope |= earlier._file_scope

    def local(self, thing: object, wanted: str) -> str:
        self._opened.append(name := self._free(wanted, self._visible))
        self._locals[thing] = name
        self._visible.add(name)
        return name

    def at_file_scope(self, thing: object, wanted: str) -> str:
        """May be called from within a function, so it avoids every local name there has been."""
        name = self._of[thing] = self._free(wanted, self._ever)
        self._file_scope.add(name)
        return name

    def unreserved(self, wanted: str) -> str:
        """A name for a member or a label, which has a name space of its own."""
        if wanted.startswith("_") and self._is_reserved(wanted):
            wanted = f"u{wanted}"
        return f"{wanted}_" if self._is_reserved(wanted) or self._is_reserved(wanted.rstrip("_")) else wanted

    def _free(self, wanted: str, taken: set[str]) -> str:
        name = base = self.unreserved(wanted)
        number = 0
        while name in taken or name in self._file_scope:
            number = number + 1 if number < 9 else max(10, self._next_suffix.get(base, 0), number + 1)
            name = f"{base.rstrip('_')}_{number}"
        self._next_suffix[base] = max(number, self._next_suffix.get(base, 0))
        self._ever.add(name)
        return name

    @contextmanager
    def function(self) -> Iterator[None]:
        """Start with no locals, perhaps in the middle of another function."""
        saved = self._locals, self._visible, self._opened
        self._locals, self._visible, self._opened = {}, set(), []
        yield
        self._locals, self._visible, self._opened = saved

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = len(self._opened)
        yield
        self._visible.difference_update(self._opened[mark:])
        del self._opened[mark:]
