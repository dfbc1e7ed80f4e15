"""Kernels with one planted fault each, and kernels that come close to a fault but are sound.

`// fault` marks a fault's line, and `// other` that of a race's other side.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

BLOCKS, WIDTH = 3, 64
SIZE = BLOCKS * WIDTH
INNER = f"for (int t = 0; t < {WIDTH}; ++t; @inner)"


def source(body, helpers="", host=""):
    """A kernel around the body of its @outer loop. `INNER` heads an @inner loop, and `I` is the global position."""
    text = f"""{helpers}
@kernel void k(const int n, const int *in, int *out) {{
  {host}
  for (int g = 0; g < {BLOCKS}; ++g; @outer) {{
{body}
  }}
}}"""
    return text.replace("INNER", INNER).replace("[I", f"[g * {WIDTH} + t")


def arguments():
    return SIZE, np.arange(SIZE, dtype=np.int32), np.full(SIZE, -1, np.int32)


@dataclass
class Planted:
    message: str
    """What the report must say; nothing for a sound kernel."""
    body: str
    helpers: str = ""
    host: str = ""
    other: str = ""
    """What it must say of the other side."""
    props: dict = field(default_factory=dict)
    oclgrind: str = ""
    """What Oclgrind says, if it can see the fault."""
    sanitizer: str = ""
    """The tool of compute-sanitizer that can see it, if any."""

    @property
    def source(self):
        return source(self.body, self.helpers, self.host)

    def line(self, mark):
        return next(at for at, line in enumerate(self.source.splitlines(), 1) if mark in line.partition("//")[2])

    def build(self, device, name="k"):
        text = self.source.replace("void k(", f"void {name}(")
        return device.buildKernelFromString(text, name, self.props, filename="planted.okl")


_STAGED = """
    @shared int s[64];
    {first} INNER s[t] = in[I];  // other
    {between}
    INNER out[I] = s[63 - t];  // fault"""

FAULTS = {
    "read-past-argument": Planted(
        "out of bounds: the iteration (g = 2, t = 63) reads in[192], but 'in' has 192 elements",
        "INNER out[I] = in[I + 1];  // fault",
        oclgrind="Invalid read",
        sanitizer="memcheck",
    ),
    "write-before-argument": Planted(
        "out of bounds: the iteration (g = 0, t = 0) writes out[-1], but 'out' has 192 elements",
        "INNER out[I - 1] = t;  // fault",
        oclgrind="Invalid write",
        sanitizer="memcheck",
    ),
    "huge-index": Planted(
        f"writes out[{2**46}], but 'out' has 192 elements",
        "INNER out[((long) n << 40) / 3 + t] = t;  // fault",
    ),
    "through-locals-and-helpers": Planted(
        "out of bounds: the iteration (g = 2, t = 63, k = 1) reads in[192], but 'in' has 192 elements",
        "INNER { const int *p = in + g * 64; window w = {p + t}; out[I] = outer(w); }",
        helpers="""
            typedef struct { const int *data; } window;
            int pair(const int *p) {
              int sum = 0;
              for (int k = 0; k < 2; ++k) sum += p[k];  // fault
              return sum;
            }
            int outer(window w) { return pair(w.data); }""",
        oclgrind="Invalid read",
        sanitizer="memcheck",
    ),
    "pointer-moved-on-host": Planted(
        "writes out[193], but 'out' has 192 elements",
        "INNER rest[t] = t;  // fault",
        host="int *rest = out + n + 1;",
        oclgrind="Invalid write",
        sanitizer="memcheck",
    ),
    "past-shared": Planted(
        "out of bounds: the iteration (g = 0, t = 63) indexes 's' with 64, but it has 64 elements",
        """
        @shared int s[64];
        INNER s[t] = t;
        INNER out[I] = s[t + in[1]];  // fault""",
        oclgrind="Invalid read",
    ),
    "past-shared-row": Planted(
        "indexes 's' with 8, but it has 8 elements in dimension 2",
        """
        @shared int s[8][8];
        INNER s[t / 8][t % 8] = t;
        INNER out[I] = s[7][t % 8 + in[1]];  // fault""",
    ),
    "past-shared-by-pointer": Planted(
        "writes s[8][0], but 's' has 8 x 8 elements",
        """
        @shared int s[8][8];
        INNER { int *p = &s[0][0]; p[t + in[1]] = t; }  // fault
        INNER out[I] = s[1][t % 8];""",
        oclgrind="Invalid write",
    ),
    "past-private": Planted(
        "the iteration (g = 0, t = 0, k = 4) indexes 'r' with 4, but it has 4 elements",
        """
        INNER {
          int r[4];
          for (int k = 0; k <= in[4]; ++k) r[k] = k * t;  // fault
          out[I] = r[t % 4];
        }""",
        oclgrind="Invalid write",
    ),
    "past-private-in-helper": Planted(
        "reads r[2], but 'r' has 2 elements",
        "INNER { int r[2] = {t, g}, beside[2] = {1, 2}; out[I] = pick(r, in[2]) + pick(beside, t % 2); }",
        helpers="int pick(const int *p, int at) { return p[at]; }  // fault",
        oclgrind="Invalid read",
    ),
    "past-exclusive": Planted(
        "writes e[2], but 'e' has 2 elements",
        """
        @exclusive int e[2];
        INNER { int *p = e; p[t == 5 ? 2 : 0] = t; }  // fault
        INNER out[I] = e[0];""",
    ),
    "past-table": Planted(
        "indexes 'table' with 3, but it has 3 elements",
        "INNER out[I] = table[t % 4];  // fault",
        helpers="const int table[3] = {1, 2, 3};",
        oclgrind="Invalid read",
    ),
    "null-pointer": Planted(
        "bad pointer: the iteration (g = 0, t = 7) reads through 'p', which is null",
        "INNER { const int *p = t == 7 ? 0 : in; out[I] = p[t]; }  // fault",
        oclgrind="Invalid read",  # compute-sanitizer cannot see it: NVRTC assumes that p is `in`.
    ),
    "wild-pointer": Planted(
        "writes through 'p', which points into no argument or variable",
        "INNER { int *p = (int *) ((long) n << 52); *p = t; }  // fault",
    ),
    "misaligned": Planted(
        "misaligned access: the iteration (g = 0, t = 0) reads in[1]",
        "INNER { const int4 v = ((const int4 *) (in + 1))[t % 8]; out[I] = v.x + v.y * v.z - v.w; }  // fault",
    ),
    "writes-in-block": Planted(
        "race: the iteration (g = 0, t = 1) writes out[0]",
        "INNER out[g * 64 + t / 2] = t;  // fault, other",
        other="the iteration (g = 0, t = 0) writes it here",
        oclgrind="Write-write data race",
    ),
    "writes-between-blocks": Planted(
        "race: the iteration (g = 1, t = 0) writes out[0]",
        "INNER out[t] = g;  // fault, other",
        other="the iteration (g = 0, t = 0) writes it here",
        oclgrind="Write-write data race",
    ),
    "read-then-write": Planted(
        "race: the iteration (g = 0, t = 1) writes out[1]",
        """
        INNER {
          const int next = t < 63 ? out[I + 1] : 0;  // other
          out[I] = next;  // fault
        }""",
        other="the iteration (g = 0, t = 0) reads it here",
        oclgrind="Read-write data race",
    ),
    "last-reader-writes": Planted(
        "race: the iteration (g = 0, t = 63) writes s[0]",
        """
        @shared int s[1];
        INNER if (t == 0) s[0] = n;
        INNER {
          out[I] = s[0];  // other
          if (t == 63) s[0] = 0;  // fault
        }""",
        other="the iteration (g = 0, t = 62) reads it here",
        oclgrind="Read-write data race",
        sanitizer="racecheck",
    ),
    "barrier-cannot-order-blocks": Planted(
        "race: the iteration (g = 1, t = 0) reads out[0]",
        """
        @exclusive int e;
        INNER out[I] = t;  // other
        INNER e = out[t];  // fault
        INNER if (e < 0) out[I] = e;""",
        other="the iteration (g = 0, t = 0) writes it here",
        oclgrind="Read-write data race",
    ),
    "sum-without-atomic": Planted(
        "race: the iteration (g = 0, t = 1) updates out[0]",
        "INNER add(out[0], in[I]);",
        helpers="void add(int &total, int x) { total += x; }  // fault, other",
        other="the iteration (g = 0, t = 0) updates it here",
        oclgrind="data race",
    ),
    "read-beside-atomic": Planted(
        "race: the iteration (g = 0, t = 1) reads out[0]",
        """
        INNER {
          if (t == 0) @atomic out[0] += 1;  // other
          if (t == 1) out[g + 1] = out[0];  // fault
        }""",
        other="the iteration (g = 0, t = 0) atomically updates it here",
        oclgrind="data race",
    ),
    "atomic-after-another-blocks-reset": Planted(
        "race: the iteration (g = 1, t = 0) atomically updates out[0]",
        """
        INNER if (g == 0 && t == 0) out[0] = 0;  // other
        INNER @atomic out[0] += t;  // fault""",
        other="the iteration (g = 0, t = 0) writes it here",
        oclgrind="data race",
    ),
    "reduction-in-one-loop": Planted(
        "race: the iteration (g = 0, t = 1, half = 32) updates s[1]",
        """
        @shared int s[64];
        INNER s[t] = in[I];
        INNER for (int half = 32; half > 0; half /= 2) if (t < half) s[t] += s[t + half];  // fault, other
        INNER out[I] = s[0];""",
        other="the iteration (g = 0, t = 0, half = 1) reads it here",
        oclgrind="Read-write data race",
        sanitizer="racecheck",
    ),
    "nobarrier": Planted(
        "race: the iteration (g = 0, t = 0) reads s[63]",
        _STAGED.format(first="@nobarrier", between=""),
        other="the iteration (g = 0, t = 63) writes it here",
        oclgrind="Read-write data race",
        sanitizer="racecheck",
    ),
    "add-barriers-false": Planted(
        "race: the iteration (g = 0, t = 0) reads s[63]",
        _STAGED.format(first="", between=""),
        other="the iteration (g = 0, t = 63) writes it here",
        props={"okl/add_barriers": False},
        oclgrind="Read-write data race",
        sanitizer="racecheck",
    ),
    "warp-barrier-between-warps": Planted(
        "race: the iteration (g = 0, t = 0) reads s[63]",
        _STAGED.format(first="", between='@barrier("warp");'),
        other="the iteration (g = 0, t = 63) writes it here",
        props={"okl/add_barriers": False},
        sanitizer="racecheck",
    ),
    "no-barrier-on-back-edge": Planted(
        "race: the iteration (g = 0, pass = 1, t = 0) writes s[0]",
        """
        @shared int s[64];
        for (int pass = 0; pass < 2; ++pass) {
          INNER s[t] = t + pass;  // fault
          @barrier();
          INNER out[I] += s[63 - t];  // other
        }""",
        other="the iteration (g = 0, pass = 0, t = 63) reads it here",
        props={"okl/add_barriers": False},
        oclgrind="Read-write data race",
        sanitizer="racecheck",
    ),
    "read-between-loops": Planted(
        "race: the iteration (g = 0) reads s[0]",
        """
        @shared int s[1];
        INNER if (t == 0) s[0] = n;  // other
        const int everyones = s[0];  // fault
        INNER out[I] = everyones;""",
        other="the iteration (g = 0, t = 0) writes it here",
        props={"okl/add_barriers": False},
        oclgrind="Read-write data race",
        sanitizer="racecheck",
    ),
    "unwritten-shared": Planted(
        "unwritten data: the iteration (g = 1, t = 0) reads s[63], which nothing has written yet",
        """
        @shared int s[64];
        INNER if (t < 64 - g) s[t] = t;
        INNER out[I] = s[63 - t];  // fault""",
        oclgrind="Uninitialized value",
    ),
    "unwritten-shared-atomic": Planted(
        "unwritten data: the iteration (g = 0, t = 0) atomically updates count,",
        """
        @shared int count;
        INNER @atomic count += 1;  // fault
        INNER out[I] = count;""",
        oclgrind="Uninitialized value",
    ),
    "unwritten-exclusive": Planted(
        "unwritten data: the iteration (g = 1, t = 63) reads e,",
        """
        @exclusive int e;
        INNER if (t < 64 - g) e = t;
        INNER out[I] = e;  // fault""",
    ),
    "unwritten-exclusive-in-helper": Planted(
        "unwritten data: the iteration (g = 0, t = 0) reads e[1],",
        """
        @exclusive int e[2];
        INNER e[0] = t;
        INNER out[I] = sum(e);""",
        helpers="int sum(const int *p) { return p[0] + p[1]; }  // fault",
    ),
    "barrier-in-branch": Planted(
        "divergent barrier: the iteration (g = 2, t = 0) reaches this @barrier, but the iteration (g = 2, t = 60) does",
        """
        INNER {
          if (g * 64 + t < n - 4) {
            out[I] = t;
            @barrier();  // fault
          }
        }""",
    ),
    "barrier-after-continue": Planted(
        "the iteration (g = 0, t = 1) reaches this @barrier, but the iteration (g = 0, t = 0) does not",
        """
        INNER {
          if (t % 2 == 0) continue;
          @barrier();  // fault
          out[I] = t;
        }""",
    ),
    "barrier-in-uneven-loop": Planted(
        "the iteration (g = 0, t = 32) reaches this @barrier, but the iteration (g = 0, t = 0) does not",
        """
        INNER {
          for (int k = 0; k <= in[t] / 32; ++k) {
            out[I] += k;
            @barrier();  // fault
          }
        }""",
    ),
    "divide-by-zero": Planted(
        "division by zero: the iteration (g = 1, t = 6) divides an integer by zero",
        "INNER out[I] = n / (in[I] - 70);  // fault",
    ),
    "remainder-in-place": Planted("division by zero: the iteration (g = 0, t = 0)", "INNER out[I] %= in[I];  // fault"),
    "atomic-division": Planted("division by zero", "INNER @atomic out[0] /= t - 9;  // fault"),
    "least-by-minus-one": Planted(
        "overflow: the iteration (g = 0, t = 0) divides -2147483648 by -1",
        "INNER out[I] = (in[I] - 2147483647 - 1) / out[I];  // fault",
    ),
}

sound = partial(Planted, "")
_UNORDERED = {"okl/add_barriers": False}

SOUND = {
    "barrier-inserted": sound(_STAGED.format(first="", between="")),
    "barrier-written": sound(_STAGED.format(first="", between="@barrier();"), props=_UNORDERED),
    "own-element-needs-no-barrier": sound(
        """
        @shared int s[64];
        INNER s[t] = in[I];
        INNER { s[t] += t; out[I] = s[t]; }
        INNER out[I] *= 2;""",
        props=_UNORDERED,
    ),
    "atomics-then-barrier": sound(
        """
        @shared int count;
        count = 0;
        INNER { @atomic count += t; @atomic out[0] += 1; }
        INNER if (t > 0) out[I] = count;"""
    ),
    "neighbouring-bytes": sound("INNER ((char *) out)[I] = t;"),
    "barrier-in-branch-that-all-take": sound(
        """
        @shared int s[64];
        INNER {
          if (in[I] < 128) {
            s[t] = t + g;
            @barrier();
            out[I] = s[63 - t];
          }
        }"""
    ),
    "pointers-outside-but-unused": sound(
        """
        INNER {
          int r[3] = {t, g, n}, sum = 0;
          const int *shifted = in - 5, *end = &r[3];
          for (const int *p = r; p != end; ++p) sum += *p;
          out[I] = shifted[I + 5] + sum + (end - r) + (t > 63 ? in[-1] / (t - t) : 0);
        }"""
    ),
}
