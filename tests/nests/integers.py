"""Integer expressions that know their range, so that every generated index is in bounds."""

from dataclasses import dataclass

SUM, PRODUCT, ATOM = range(3)


@dataclass(frozen=True)
class Int:
    """The range is for the arguments that the program is run with, which the compiler cannot see."""

    text: str
    low: int
    high: int
    binding: int = ATOM

    def __str__(self):
        return self.text

    def operand(self, binding=ATOM):
        return self.text if self.binding >= binding else f"({self.text})"

    def __add__(self, other):
        other = as_int(other)
        if _is_constant(other.text) and other.low < 0:
            return self - -other.low
        if "0" in (self.text, other.text):
            return other if self.text == "0" else self
        return _folded(f"{self} + {other.operand(PRODUCT)}", self.low + other.low, self.high + other.high, SUM)

    def __sub__(self, other):
        other = as_int(other)
        if other.text == "0":
            return self
        return _folded(f"{self} - {other.operand(PRODUCT)}", self.low - other.high, self.high - other.low, SUM)

    def __mul__(self, other):
        """Here and below, neither operand is negative."""
        other = as_int(other)
        if "0" in (self.text, other.text):
            return as_int(0)
        if "1" in (self.text, other.text):
            return other if self.text == "1" else self
        text = f"{self.operand(PRODUCT)} * {other.operand()}"
        return _folded(text, self.low * other.low, self.high * other.high, PRODUCT)

    def __floordiv__(self, divisor):
        text = f"{self.operand(PRODUCT)} / {divisor}"
        return self if divisor == 1 else Int(text, self.low // divisor, self.high // divisor, PRODUCT)

    def __mod__(self, other):
        other = as_int(other)
        text = f"{self.operand(PRODUCT)} % {other.operand()}"
        if _is_constant(text):
            return as_int(self.low % other.low)
        return Int(text, 0, min(self.high, other.high - 1), PRODUCT)

    def named(self, name):
        return Int(name, self.low, self.high)


def as_int(value):
    return value if isinstance(value, Int) else Int(str(value), value, value)


def _is_constant(text):
    return not any(map(str.isalpha, text))


def _folded(text, low, high, binding):
    if not _is_constant(text):
        return Int(text, low, high, binding)
    assert low == high, f"the range of the constant {text} must be its value"
    return as_int(low)


def flat(coordinates, extents):
    """The offset of some coordinates, of which the first is the fastest."""
    offset = as_int(0)
    for coordinate, extent in reversed(list(zip(coordinates, extents, strict=True))):
        offset = as_int(extent) * offset + coordinate
    return offset
