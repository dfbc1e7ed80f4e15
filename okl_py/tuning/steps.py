"""The configurations that tuning tries when it is given no space: settings of the compiler's own steps."""

from __future__ import annotations

from collections.abc import Iterator

from okl_py.runtime.kernel import Kernel
from okl_py.tuning.candidates import Config

_FACTORS = (1, 2, 3, 4, 6, 8, 12, 16)


def contenders(autotuned: Kernel) -> list[Config]:
    """For each contender that `autotune` would try, of any nest, the properties that force it."""
    return [each["properties"] for nest in autotuned.info if nest["contenders"][1:] for each in nest["contenders"]]


def neighbours(config: Config) -> Iterator[Config]:
    """The configurations that have the next smaller or larger factor in `pack`, or along one axis of `coarsen`."""
    for key in ("coarsen", "pack"):
        match config.get(key):
            case int(factor):
                yield from (config | {key: other} for other in _beside(factor))
            case [*factors]:
                for axis, factor in enumerate(factors):
                    for other in _beside(factor):
                        yield config | {key: [*factors[:axis], other, *factors[axis + 1 :]]}


def _beside(factor: int) -> list[int]:
    """The nearest factors below and above one."""
    return [each for each in _FACTORS if each < factor][-1:] + [each for each in _FACTORS if each > factor][:1]
