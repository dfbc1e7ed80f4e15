"""Kernels that each aim at one step in the argument that vectors are legal."""

from tests.lanes.programs import Kernel, Sizes

SUM = "real sum = 0; for (int m = 0; m < 13; ++m) sum += D[W * m + x] * b[row + m];"


def rows(name, work, width=11, height=8, tile="", is_restricted=True):
    """A kernel whose tiles have so many rows, in which each position does some work."""
    body = f"""const int W = {width}, count = {width * height} * n;
      for (int g = 0; g < n; ++g; @outer) {{ {tile}
        for (int y = 0; y < {height}; ++y; @inner) for (int x = 0; x < W; ++x; @inner) {{
          const int row = {height} * g + y, id = W * row + x;
          {work}
        }}
      }}"""
    return Kernel(name, body, [Sizes(n, width, 13, n * width * height) for n in (3, 2)], is_restricted)


_ONE = "for (int y = 0; y < 1; ++y; @inner) for (int x = 0; x < 1; ++x; @inner)"
_REPEATED = """if (y == 0) for (int again = 0; again < 2; ++again) {{
    real sum = 0;
    for (int m = 0; m < 13; ++m) sum += {} * b[m];
    u[W * 13 * g + x] = sum;
  }}"""
CORNERS = [
    rows("table_of_constants", "const real c[3] = {1, 2, 3}; u[id] = a[id] * c[x % 3] + c[row % 3];"),
    rows("string", 'u[id] = a[id] * b[id] + "abc"[x % 3];'),
    rows("array_in_braces", "nested s = {{a[id], 2}, p[id]}; u[id] = s.parts[x & 1] * b[id] + a[id] * b[id];"),
    rows(
        "mixed_precisions", "float f = a[id]; f += 0.1; double d = b[id]; d *= f; u[id] = d < 1 ? f : d; v[id] = f * f;"
    ),
    rows("unsigned_wraps", "const unsigned i = x - 2; if (i + 2 < 20) u[id] = a[id] * b[i + 2] + a[id] * b[id];"),
    rows("swapped_members", "real2 z = p[id]; z = (real2){z.y * b[id], z.x * a[id]}; p[id] = z;", width=16),
    rows(
        "sum_in_memory",
        "for (int m = 0; m < 13; ++m) { u[id] += D[W * m + x] * b[row]; v[id] += a[id]; }",
        is_restricted=False,
    ),
    rows("const_array", "const real c[2] = {b[0], b[1]}; u[id] = a[id] * c[x & 1] + b[id] * b[id];"),
    rows(
        "const_with_effect", f"{SUM} if (x % 3) {{ int i = 0; const int j = next_of(&i); sum += i + j; }} u[id] = sum;"
    ),
    rows(
        "pointer_to_table",
        f"const real c[3] = {{1, 2, 3}}; const real *to = c + marks[id] % 3; {SUM} u[id] = sum * *to;",
    ),
    rows("call_in_loop_header", f"{SUM} for (int j = mirrored(1, 3); j < 3; ++j) sum += b[j]; u[id] = sum;"),
    rows(
        "empty_loop_in_sum", "real s[2] = {0}; for (int m = 0; m < 13; ++m) for (int f = 0; f < 0; ++f) s[f] += a[id];"
    ),
    rows(
        "late_load_at_shared_index",
        "u[id] = a[id] * b[id] + a[id] * b[x] + b[id] / b[x];"
        f"if (id % 88 == 0) {{ const real was = b[at]; *to = 5; {SUM} v[id] = sum + was; }}",
        tile=f"@shared int at; int *const to = &at; {_ONE} at = 1;",
    ),
    rows("repeated_sum_of_what_changes", _REPEATED.format("u[W * (13 * g + m) + x]"), height=64),
    rows("repeated_sum_through_a_pointer", _REPEATED.format("*(u + W * (13 * g + m) + x)"), height=64),
    rows("in_place", f"const real old = a[id]; u[id] = 1; {SUM} v[id] = sum + old + a[id];", is_restricted=False),
    rows("volatile_variable", "volatile real t = a[id]; t = t * b[id]; u[id] = t + a[id] * b[id] + b[id] * b[x];"),
    Kernel(
        "one_copy_of_an_index",
        """for (int g = 0; g < n; ++g; @outer) { @exclusive int common, own, twice;
             for (int x = 0; x < 9; ++x; @inner) { common = map[g] % 2; own = map[x] % 2; twice = g; }
             for (int x = 0; x < 9; ++x; @inner) { if (x > 4) twice = 0; }
             for (int x = 0; x < 9; ++x; @inner) if (common && x < 7) u[9 * g + x] = b[own] * b[twice] + b[x]; }""",
        [Sizes(8, 9, 1, 72)],
    ),
    Kernel(
        "guard_of_empty_rows",
        """for (int g = 0; g < n; ++g; @outer) { const real inverse = g;
             for (int x = 0; x < w * g; ++x; @inner) if (1 / inverse > 0) u[w * g * g + x] = b[x] * b[x]; }""",
        [Sizes(2, 9, 1, 18)],
    ),
]
