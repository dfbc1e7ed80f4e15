"""The parts of an atomic update's text that are the same in every dialect."""

from __future__ import annotations

from typing import NamedTuple

from okl_py.tree import nodes as n
from okl_py.tree import updates
from okl_py.tree.types import FLOAT, Scalar, common

OPERATIONS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "%": "mod", "&": "and", "|": "or", "^": "xor", "<<": "shl",
    ">>": "shr", "min": "min", "max": "max", "<": "lower", ">": "raise", "": "exchange", "==": "swap",
}  # fmt: skip


def identifier(type: object) -> str:
    """A type's name as one word."""
    return str(type).replace("unsigned ", "u")


def operand_type(atomic: n.Atomic) -> Scalar:
    """The type in which an atomic update computes, or compares."""
    target, operand = atomic.target.type, (atomic.expected or atomic.operand).type
    assert isinstance(target, Scalar)
    return common(target, operand) if isinstance(operand, Scalar) and atomic.op not in ("<<", ">>") else target


def is_native(atomic: n.Atomic) -> bool:
    """Whether the update is one that GPUs have for integers, once its operands have the target's type."""
    type = operand_type(atomic)
    if atomic.op in updates.CHOICES:
        return type.is_integer and type is atomic.target.type
    return type.is_integer and atomic.op in ("+", "-", "&", "|", "^", "")


def is_real_sum(atomic: n.Atomic) -> bool:
    """Whether a GPU's atomic addition may make the update."""
    return atomic.target.type.is_float and atomic.op in ("+", "-") and not _must_round_as_c_does(atomic)


def _must_round_as_c_does(atomic: n.Atomic) -> bool:
    """The instruction for a `float` takes a subnormal for zero, and rounds a wider operand first. No `@reduce` may."""
    return atomic.reduces and atomic.target.type is FLOAT and atomic.op in ("+", "-")


class Update(NamedTuple):
    """What goes into the text of a function that makes one kind of update, and returns the `old` value."""

    suffix: str
    """The end of the function's name."""
    T: str
    parameters: str
    """The declarations of the parameters that follow the target."""
    arguments: str
    """The names of those parameters."""
    is_needed: str
    """The test for whether anything is to be stored, if there is one."""
    new: str

    @classmethod
    def of(cls, atomic: n.Atomic) -> Update:
        op, type, other = atomic.op, atomic.target.type, operand_type(atomic)
        parameters = {"expected": other, "operand": type} if atomic.expected else {"operand": other}
        tests = {"==": "old == expected", "<": "operand < old", ">": "operand > old"}
        tests |= {"min": tests["<"], "max": tests[">"]}
        ignores_nan = " || old != old" if type.is_float and op in ("min", "max") else ""
        manner = "_exactly" if _must_round_as_c_does(atomic) else ""
        return cls(
            f"{OPERATIONS[op]}_{identifier(type)}_{identifier(other)}{manner}",
            str(type),
            ", ".join(f"const {each} {name}" for name, each in parameters.items()),
            ", ".join(parameters),
            tests.get(op, "") + ignores_nan,
            f"old {op} operand" if updates.is_compound(op) else "operand",
        )

    def format(self, template: str, **others: object) -> str:
        """Fill in a template with these fields. Its `{leave}` ends a loop that has nothing to store."""
        leave = f"\n    if (!({self.is_needed})) break;" if self.is_needed else ""
        return template.format(**self._asdict(), leave=leave, **others)
