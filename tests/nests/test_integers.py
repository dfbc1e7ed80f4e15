"""A generated nest is free of races only if each index has the value, and the range, that the generator meant."""

import itertools
import operator

from tests.nests.integers import Int, as_int

VALUES = range(4)


def results(operands):
    """What one operator makes of each operand and a leaf, with the value that it should have for each `x`."""
    leaves = [(as_int(number), [number] * len(VALUES)) for number in range(5)]
    leaves.append((Int("x", VALUES[0], VALUES[-1]), list(VALUES)))
    for pair in itertools.product(operands or leaves, leaves):
        for (left, lefts), (right, rights) in (pair, pair[::-1]):
            applicable = [operator.add, operator.sub]
            if left.low >= 0 and right.low >= 0:
                applicable += [operator.mul, operator.mod] if right.low > 0 else [operator.mul]
            for apply in applicable:
                yield apply(left, right), list(map(apply, lefts, rights))
            if left.low >= 0 and right.low == right.high > 0:
                yield left // right.low, [value // right.low for value in lefts]


def test_the_text_of_an_integer_has_its_value_and_lies_in_its_range():
    shallow = list(results(None))
    for integer, values in [*shallow, *results(shallow)]:
        assert [eval(integer.text.replace("/", "//"), {"x": x}) for x in VALUES] == values, integer
        assert integer.low <= min(values) and max(values) <= integer.high, integer
