"""Whatever the input, nothing but a TranslationError comes out."""

import re
import warnings
from contextlib import suppress

import pytest

import okl_py as okl
from tests.support.cases import CASES
from tests.support.strategies import seeded

pytestmark = pytest.mark.long

WORD = re.compile(r'@?\w+|"[^"\n]*"|[-+<>=&|#!*/]+|\n|\S')
SOURCES = [(case.props, WORD.findall(case.path.read_text(encoding="utf-8").partition("*/")[2])) for case in CASES]
ODDITIES = """@outer @inner @shared @exclusive @atomic @barrier; @tile(4,@inner) @dim(2,2) @kernel @directive(
    # ## \\ ' "
    /* \0 é __VA_ARGS__ __VA_OPT__( _Pragma( defined ... sizeof auto void struct union enum typedef static const
    volatile float4 bool & * [] () {} , 0 -1 1e999 0.5 18446744073709551615 continue; break; return; asm( goto
    threadIdx.x unknown(1) NULL "text" ?: (void) (char) (int*) __attribute__(( static_assert( case default:"""
ODDITIES = [
    *ODDITIES.split(),
    *(f"\n#{name} " for name in ("if", "else", "endif", "define", "include", "pragma", "line")),
]


def mutant(random):
    props, words = random.choice(SOURCES)
    words = list(words)
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        at, kind = random.randrange(len(words)), random.randrange(8)
        other = random.choice(SOURCES)[1] if kind == 0 else words
        start = random.randrange(len(other))
        if kind <= 1:
            words[at:at] = other[start : start + random.randrange(12)]
        elif kind == 2:
            del words[at : at + random.randrange(1, 4)]
        elif kind == 3:
            words[at : at + random.randrange(2)] = [random.choice(ODDITIES)]
        elif kind == 4:  # Moving a whole line often leaves the syntax valid.
            lines = " ".join(words).split("\n")
            lines.insert(random.randrange(len(lines)), random.choice(lines))
            words = WORD.findall("\n".join(lines))
        elif words[at].isalnum():
            words[at] = random.choice([word for word in words + ODDITIES if word.isalnum()])
    return re.sub(r"(?<=\w) (?=[(.])|(?<=\.) |(?<=\d[eE]) (-) ", r"\1", " ".join(words)), props


@seeded(5)
def test_damaged_sources_are_translated_or_refused(random):
    translated = 0
    for _ in range(200):
        text, props = mutant(random)
        mode = random.choice(["CUDA", "HIP", "OpenCL", "OpenMP", "Serial"])
        with warnings.catch_warnings(action="ignore"), suppress(okl.TranslationError):
            compile(okl.translate(text, mode, props).launcher("python"), "launcher", "exec")
            translated += 1
    assert 20 < translated < 180
