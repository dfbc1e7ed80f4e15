"""Random C for the generated tests. Each draws from a `random.Random` that Hypothesis controls."""

import os

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

INTEGERS = ["bool", "char", "unsigned char", "short", "unsigned short", "int", "unsigned", "long", "unsigned long"]
_EDGES = "0 1 2 3 7 31 100 255 256 0x7fff 2147483647 0x80000000 4294967295u 1u 5l 3ul 9223372036854775807 017 'a'"
_REALS = "0.5 0.1f 3.75 1e3f 16777217.0 0x1.8p1"
_ON_INTEGERS = "+ - * / % << >> & | ^ < <= > >= == != && ||"
_ON_NUMBERS = "+ - * / < <= > >= == != && ||"


def seeded(examples):
    """Run a test with a `random` argument. OKL_TEST_EFFORT multiplies the examples, and makes them new ones."""
    effort = int(os.environ.get("OKL_TEST_EFFORT", "0"))
    options = settings(
        max_examples=examples * (effort or 1),
        derandomize=not effort,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: options(given(random=st.randoms(use_true_random=True))(test))


def integer(random, depth, names=(), typed=True):
    """An integer expression. Without `typed`, it has only what #if allows."""

    def operand():
        text = integer(random, depth - 1, names, typed)
        return text if random.random() < 0.3 else f"({text})"

    kind = random.randrange(10 if typed else 7) if depth else 0
    if kind == 0:
        return random.choice([*_EDGES.split(), *names * 8])
    if kind <= 4:
        return f"{operand()} {random.choice(_ON_INTEGERS.split())} {operand()}"
    if kind == 5:
        return f"{random.choice('+-~!')} {operand()}"
    if kind == 6:
        return f"{operand()} ? {operand()} : {operand()}"
    if kind == 7:
        return f"{random.choice(['min', 'max'])}({operand()}, {operand()})"
    return f"({random.choice(INTEGERS)}) ({operand() if kind == 8 else number(random, depth - 1, names)})"


def number(random, depth, names=()):
    """An expression that may be floating-point."""
    kind = random.randrange(6) if depth else 0
    if kind <= 1:
        return integer(random, depth, names) if kind else random.choice(_REALS.split())
    a, b, c = (number(random, depth - 1, names) for _ in range(3))
    if kind <= 3:
        return f"({a}) {random.choice(_ON_NUMBERS.split())} ({b})"
    return f"({a}) ? ({b}) : -({c})" if kind == 4 else f"({random.choice(['float', 'double'])}) ({a})"
