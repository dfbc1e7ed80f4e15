"""Each construct of the language, held to finite differences and to the dot-product test."""

import numpy as np
import pytest

from tests.derive.checking import check, kernel_with
from tests.support import toolchains

FLAT = "for (int i = 0; i < n; ++i; @tile(8, @outer, @inner))"
BLOCKS = "for (int b = 0; b < n / 8; ++b; @outer)"
EACH = "for (int t = 0; t < 8; ++t; @inner)"

CASES = {
    "operators": f"{FLAT} {{ y[i] = -x[i] / (w[i] * x[i] + 2) - a * (float) i; z[i] *= x[i]; z[i] /= 1 + w[i]; }}",
    "one argument": f"""{FLAT} {{
        const double v = x[i] / 2;
        y[i] = sin(v) + cos(v) + tan(v) + sinpi(v) + cospi(v) + sinh(v) + cosh(v) + tanh(v) + asin(v) + 2 * acos(v)
             + atan(v) + asinh(v) + acosh(v + 2) + atanh(v) + erf(v) + 3 * erfc(v) + fabs(v - 0.4) + floor(9 * v);
        z[i] = exp(v) + exp2(v) + exp10(v) + expm1(v) + log(v) + log2(v) + log10(v) + log1p(v)
             + sqrt(v) + rsqrt(v) + cbrt(v);
    }}""",
    "several arguments": f"""{FLAT} {{
        double s, c, whole; int e;
        sincos(x[i], &s, &c);
        y[i] = pow(x[i], w[i]) + pow(-x[i], 3) + atan2(x[i], w[i]) + hypot(x[i], a) + fma(x[i], w[i], a) + s * c * c
             + fmod(5 * x[i], w[i]) + remainder(5 * x[i], w[i]) + copysign(x[i], w[i] - 1) + ldexp(x[i], i % 3);
        z[i] = min(x[i], w[i]) + 2 * max(x[i], w[i]) + fdim(x[i], w[i]) + modf(3 * x[i], &whole) + frexp(w[i], &e);
    }}""",
    "reals that are passed for integers": (
        "double weight(const int cell) { return 1.0 / (1 + cell); }",
        f"{FLAT} y[i] = x[i] * weight(7 * x[i]) + ldexp(0.5, 3 * w[i]);",
    ),
    "effects in expressions": f"""{FLAT} {{
        double v = x[i], u[3]; int at = 0;
        u[at++] = v *= w[i]; u[at++] = (v += a, v * v); u[at] = i % 2 && (v = sin(v)) > 0.5 ? (v *= v) : v;
        y[i] = u[0] * u[1] * u[2] * v;
    }}""",
    "lists in braces": (
        "struct Gas { double density, momentum; }; double squared(double &v) { return v *= v; }",
        f"""{FLAT} {{
            const double powers[3] = {{1, x[i], powers[1] * w[i]}}, *from = x + i / 2;
            const Gas gas = {{x[i], gas.density * w[i]}};
            double v = w[i];
            const double3 row = {{*from, *++from, *++from}}, steps = {{v, squared(v), v}};
            y[i] = powers[2] * gas.momentum;
            z[i] = dot(row, steps);
        }}""",
    ),
    "helpers": (
        """void turn(double *p, double &q, const double by) { const double old = *p; *p = by * q; q *= old; }
        double first_above(const double *row, const double least) {
          for (int at = 0; at < 3; ++at) for (int again = 0; again < 2; ++again)
            if (row[at] > least) return row[at] * least;
          return sin(least);
        }
        void optional(double *p, const double *q) { do { if (p != NULL) *p *= q ? *q : 2; } while (0); }
        double &larger(double &p, double &q) { return p > q ? p : q; }""",
        f"""{FLAT} {{
            double p = x[i], q = w[i];
            turn(&p, q, a); turn(&y[i], p, q); larger(p, q) *= x[i]; optional(NULL, &p); optional(&q, NULL);
            z[i] = first_above(x + i / 2, w[i]) * p * q * q;
        }}""",
    ),
    "pointers that move": f"""{FLAT} {{
        double rows[2][2] = {{{{x[i], w[i]}}, {{a, x[i] * w[i]}}}}, sum = 1;
        const double *from = i % 2 ? x : w + 1, *row = rows[0];
        for (int k = 0; k < 3; ++k) sum *= *from++;
        for (int k = 0; k < 2; ++k) {{ row = rows[(i + k) % 2]; sum = sin(sum) * row[1]; }}
        y[i] = sum * ((const double *) rows)[2];
    }}""",
    "pointers that are regrouped or passed by reference": (
        """void swap(const double *&p, const double *&q) { const double *old = p; p = q; q = old; }
        double next(const double **cursor) { return *(*cursor)++; }
        double next_two(const double **cursor) { const double first = next(cursor); return first * next(cursor); }""",
        f"""{FLAT} {{
            const int own[2] = {{1, 2}}, *list = i % 2 ? pick : own;
            const double *row = x + list[1] / 2, *other = w, *part = (const double *) ((const double2 *) w + i / 4);
            const double2 *pair = (const double2 *) (x + i / 4 * 2);
            for (int k = 0; k < 2; ++k, ++pair) y[i] = y[i] * pair->x + pair->y * *++part;
            const double *from = x + list[0] / 2;
            if (i % 3) swap(from, other);
            z[i] = next_two(&from) * row[1];
            z[i] *= *from + *other;
        }}""",
    ),
    "pointers into structs, and into variables that end": (
        "struct Body { double mass, at[2]; };",
        f"""{FLAT} {{
            const Body *bodies = (const Body *) x, *nearest = bodies;
            for (int k = 1; k < 8; ++k) if (bodies[k].mass * w[i] > nearest->mass) nearest = &bodies[k];
            const double *at = nearest->at, *last = w, &mass = i % 2 ? bodies[i / 3].mass : bodies[i / 4].mass;
            for (int k = 0; k < 3; ++k) {{
              const double own[2] = {{*at, mass}};
              last = k % 2 ? own : at;
              y[i] *= last[0] + last[1];
              at = bodies[pick[k] / 3].at;
            }}
            z[i] = *last * *++at;
        }}""",
    ),
    "vectors and structs": (
        "struct Body { int kind; double3 at; double mass[2]; };",
        f"""{FLAT} {{
            Body one = {{i, {{x[i], w[i], a}}, {{x[i] * x[i]}}}}, two = one;
            two.at = cross(one.at, make_double3(1, w[i], 2)) + normalize(one.at) * two.mass[0];
            two.at = make_double3(two.at.y, two.at.z, two.at.x * two.at.y);
            one = i % 2 ? one : two;
            y[i] = length(sin(one.at)) * one.kind + dot(two.at, -one.at) + ((const double2 *) x)[i / 2].y;
        }}""",
    ),
    "a store that changes its own subscript": (
        "struct Link { int next; double weight; };",
        f"""{FLAT} {{
            Link links[2] = {{{{0, x[i]}}, {{0, w[i]}}}};
            const Link link = {{1, x[i] * w[i]}};
            int next[2] = {{0, 2}};
            links[links[0].next] = link;
            y[i] = x[next[next[0]] = 1] * (2 * links[0].weight + links[1].weight);
        }}""",
    ),
    "memcpy and memset": (
        "struct Body { int kind; double at[2]; };",
        f"""{FLAT} {{
            double sums[2][2], row[4]; double2 pair; Body one, two;
            memset(sums, 0, sizeof sums); memset(&one, 0, sizeof(Body));
            memcpy(row, x + i / 2, n / 6 * sizeof(double)); memcpy(&pair, row + 1, sizeof pair);
            for (int k = 0; k < 4; ++k) sums[k / 2][1] += row[k] * w[i];
            one.at[1] += sums[0][1] * sums[1][1];
            memcpy(&two, &one, sizeof two); memcpy(&y[i], &two.at[1], 8); memset(z + i, 0, 8);
            z[i] += pair.y * y[i] + two.kind;
        }}""",
    ),
    "jumps": f"""{FLAT} {{
        if (i == 3) continue;
        double v = x[i];
        for (int k = 0; k < 9; ++k) {{
          if (k == 1) continue;
          if (k > i) {{ if (k % 2) break; v *= 0.9; }}
          switch (k % 4) {{ case 0: v = sin(v); case 2: v *= w[k]; break; case 3: continue; default: v += a; }}
          v += 0.1 * v * v;
        }}
        do v = cos(v) * w[i]; while (v < 0);
        y[i] = v;
    }}""",
    "loops of every length": f"""{FLAT} {{
        double v = x[i], powers[4] = {{1}};
        int k;
        for (k = 1; k < 4; ++k) powers[k] = powers[k - 1] * v;
        for (k = 5; k > 0; k -= 2) v = sin(v) * powers[k / 2];
        for (long j = i; j < n; j += 1 + i % 3) v = cos(v) + w[j] * v / 2;
        for (int j = 0; j < 700; ++j) v += sin(v * a) / 700;
        for (unsigned j = 0; j < i; ++j) for (int m = 0; m < j; ++m) v = sin(v + x[m]);
        for (int j = 0, end = 6; j < end; ++j) {{ v *= w[j]; end -= j % 2; }}
        y[i] = v * powers[3];
    }}""",
    "gathers and sums": f"{FLAT} {{ @atomic y[pick[i]] += x[pick[i]] * w[i]; @reduce z[0] -= x[i / 3] * a; }}",
    "equal stores": f"""{BLOCKS} {{
        @shared double s[4]; double v;
        {EACH} {{ s[t / 2] = x[b + t / 2] * a; v = w[b] * w[b]; }}
        {EACH} y[8 * b + t / 4] = s[t / 4] * v;
    }}""",
    "equal stores over what was read": f"""{BLOCKS} {{
        {EACH} z[8 * b + t] = y[8 * b + t] * y[8 * b] * x[t];
        {EACH} y[8 * b] = 2 * w[b];
        {EACH} z[8 * b + t] *= y[8 * b + t];
        for (int t = 0; t < n / 3; ++t; @tile(4, , @inner)) y[8 * b + t / 2] = 2 * w[t / 2];
        {EACH} z[8 * b + t] *= y[8 * b + 1];
    }}""",
    "in place": f"""{FLAT} {{
        y[i] = y[i] * y[i];
        for (int k = 0; k < i; ++k) if (k % 2) z[i] = sin(z[i] * y[i]);
        y[i] *= z[i];
    }}""",
    "an element that a helper updates in a loop": (
        "void relax(double *u, const double to) { *u += sin(*u * to) / 2; }",
        f"{FLAT} for (int k = 0; k < n / 6; ++k) {{ const int at = i; relax(y + at, x[k]); relax(&z[i], y[i]); }}",
    ),
    "a row in place": """for (int i = 0; i < n / 4; ++i; @tile(2, @outer, @inner)) {
        for (int k = 1; k < 4; ++k) if (k != i) y[4 * i + k] *= sin(y[4 * i + k - 1]);
        for (int k = 0; k < 4; ++k) y[4 * i + k] = y[4 * i + k] * y[4 * i + 3 - k];
    }""",
    "a recurrence in memory": """for (int i = 0; i < 2; ++i; @tile(2, @outer, @inner))
        for (int k = 1; k < n / 2; ++k) y[2 * k + i] = sin(y[2 * (k - 1) + i]) * x[k];""",
    "a recurrence along columns": """const int columns = n / 4;
      for (int i = 0; i < columns; ++i; @tile(2, @outer, @inner)) {
        for (int k = 1; k < n / columns; ++k) y[columns * k + i] = sin(y[columns * (k - 1) + i]) * x[k];
        for (int k = 0; k < n / columns; ++k) z[columns * k + i] *= z[columns * k + i];
    }""",
    "a tridiagonal solve in place": """const int count = n / 8, m = n / count;
      for (int s = 0; s < count; ++s; @tile(2, @outer, @inner)) {
        double *upper = z + m * s, *u = y + m * s;
        for (int k = 1; k < m; ++k) {
          const double pivot = 4 + x[m * s + k] - w[k] * upper[k - 1];
          upper[k] = w[k] / pivot;
          u[k] = (u[k] - w[k] * u[k - 1]) / pivot;
        }
        double next = a;
        for (int k = m - 1; k >= 0; --k) next = u[k] = u[k] * u[k] - upper[k] * next;
    }""",
    "a variable that chooses what is overwritten": """for (int b = 0; b < 3; ++b; @tile(2, @outer, @inner)) {
        int at = b;
        double old = y[8 * b] * y[8 * b], sum = 1;
        for (int k = 0; k < n / 3; ++k) { sum += x[at]; at = pick[k]; if (at > 9) y[8 * b + k] = w[k]; }
        z[b] = old * sum * y[8 * b + pick[b] % 8] * w[at];
    }""",
    "small eliminations in place": """for (int s = 0; s < 2; ++s; @tile(2, @outer, @inner)) {
          double *m = y + 9 * s;
          for (int k = 0; k < 3; ++k) for (int j = k + 1; j < 3; ++j) {
            m[3 * j + k] /= 3 + m[4 * k];
            for (int c = 2; c > k; --c) m[3 * j + c] -= m[3 * j + k] * m[3 * k + c];
          }
        }
        for (int b = 0; b < 1; ++b; @outer) {
          @shared double m[4][4];
          for (int j = 0; j < 4; ++j; @inner) for (int c = 0; c < 4; ++c) m[j][c] = x[4 * j + c] + 3 * (j == c);
          for (int k = 0; k < 4; ++k) for (int j = 0; j < 4; ++j; @inner) if (j > k) {
            m[j][k] /= m[k][k];
            for (int c = k + 1; c < 4; ++c) m[j][c] -= m[j][k] * m[k][c];
          }
          for (int j = 0; j < 4; ++j; @inner) for (int c = 0; c < 4; ++c) z[4 * j + c] = m[j][c];
        }""",
    "a long row in place": f"""{BLOCKS} {{
        double sum = 0;
        for (int c = 0; c < n / 3; ++c; @tile(4, , @inner)) {{
          y[8 * b + c] = exp(y[8 * b + c]);
          @reduce sum += y[8 * b + c];
        }}
        for (int t = 0; t < 4; ++t; @inner) for (int c = t; c < n / 3; c += 4) y[8 * b + c] /= sum;
        for (int t = 0; t < 4; ++t; @inner) for (int c = t; c < n / 3; c += 4) y[8 * b + c] *= y[8 * b + c];
    }}""",
    "strides that one position takes in turn": f"""{BLOCKS} {{
        @shared double s[4];
        for (int t = 0; t < 4; ++t; @inner) s[t] = w[t];
        for (int c = 0; c < 8; ++c; @tile(4, , @inner)) s[c % 4] = s[c % 4] / 2 + x[8 * b + c];
        for (int t = 0; t < 4; ++t; @inner) y[4 * b + t] = s[3 - t];
    }}""",
    "exclusive data between loops": f"""{BLOCKS} {{
        @exclusive double r = x[b], pair[2] = {{w[b], a}};
        r *= r;
        for (int j = 0; j < 2; ++j; @inner) {{
          r = sin(r * x[j]);
          for (int i = 0; i < 4; ++i; @inner) r *= pair[j] * w[i];
          for (int i = 0; i < 4; ++i; @inner) y[8 * b + 4 * j + i] = r * r;
        }}
    }}""",
    "exclusive and plain data in one loop": f"""{BLOCKS} {{
        @exclusive double r = 1; double scale = 1;
        for (int k = 0; k < 3; ++k) {{ scale *= w[k]; r = sin(r + scale); }}
        {EACH} y[8 * b + t] = r * scale * x[t];
    }}""",
    "an exclusive array that each position writes a part of": f"""{BLOCKS} {{
        @exclusive double row[8];
        {EACH} for (int k = 0; k < 8; ++k) row[k] = x[k + t];
        {EACH} row[t] = w[b];
        {EACH} y[8 * b + t] = row[t] * row[7 - t];
    }}""",
    "shared data that is overwritten": f"""{BLOCKS} {{
        @shared double s[8]; @exclusive double r;
        {EACH} s[t] = x[8 * b + t];
        for (int k = 0; k < 3 + b; ++k) {{
          {EACH} r = sin(s[t] * s[(t + 1) % 8]);
          {EACH} s[t] += r * w[k];
        }}
        for (int alive = 4; alive > 0; alive /= 2) for (int t = 0; t < alive; ++t; @inner) s[t] *= s[t + alive];
        {EACH} y[8 * b + t] = s[0] * r;
    }}""",
    "a tree of run-time depth": f"""{BLOCKS} {{
        @shared double s[8];
        {EACH} s[t] = x[8 * b + t];
        for (int alive = n / 6; alive > 0; alive /= 2) for (int t = 0; t < alive; ++t; @inner) s[t] *= s[t + alive];
        y[b] = s[0];
    }}""",
    "global data between phases": f"""{BLOCKS} for (int k = 0; k < 2; ++k) {{
        {EACH} z[8 * b + t] = y[8 * b + 7 - t] * z[8 * b + t];
        {EACH} y[8 * b + t] = sin(z[8 * b + (t + 1) % 8] * y[8 * b + t]);
    }}""",
    "barriers": f"""{BLOCKS} {{
        @shared double s[8];
        {EACH} {{
          const int i = 8 * b + t;
          double v = x[i];
          s[t] = v * v;
          @barrier;
          for (int step = 1; step < n / 4; step *= 2) {{
            v *= s[(t + step) % 8];
            @barrier;
            if (w[b] > 0.9) {{ s[t] = sin(v); @barrier; }}
          }}
          y[i] = v * s[7 - t];
        }}
    }}""",
    "barriers in a loop that the data ends": f"""{BLOCKS} {{
        @shared double s[8];
        {EACH} {{
          s[t] = x[8 * b + t];
          @barrier;
          for (int k = 0; k < pick[b + t / 8] % 4; ++k) {{
            if (s[0] < 0.3) break;
            const double v = s[(t + k + 1) % 8];
            @barrier;
            s[t] *= sin(v);
            @barrier;
          }}
          for (int k = 0; k < 2 * w[b + t / 8]; ++k) {{ const double v = s[7 - t]; @barrier; s[t] += v * v; @barrier; }}
          y[8 * b + t] = s[7 - t];
        }}
    }}""",
    "plain variables across a barrier": f"""{BLOCKS} {{
        @shared double s[8]; double u, pair[2] = {{1, w[b]}}; int k;
        {EACH} {{
          pair[0] = s[t] = x[8 * b + t];
          @barrier;
          for (k = 1; k < n / 3; k *= 2) {{ u = s[t ^ k]; @barrier; s[t] *= u; @barrier; }}
          y[8 * b + t] = s[7 - t] * pair[0] * pair[1] * k;
        }}
    }}""",
    "barriers in tiles, in rows and after an extreme": f"""for (int i = 0; i < 21; ++i; @tile(8, @outer, @inner)) {{
          y[i] *= x[i];
          @barrier;
          z[i] = y[i / 8 * 8] * y[i];
        }}
        {BLOCKS} {{
          @shared double top;
          top = 0;
          for (int j = 0; j < 2; ++j; @inner) {{
            const int row = 8 * b + 4 * j;
            for (int t = 0; t < 4; ++t; @inner) {{ @atomic top = max(top, w[row + t]); @barrier; z[row + t] *= top; }}
          }}
        }}""",
    "indices beside a barrier": f"""{BLOCKS} {{
        @shared double s[8];
        {EACH} {{
          const double *from = x + pick[t] / 2, *next = from + 1;
          const int at = 2 * (int) w[t] + 1;
          s[t] = *next * x[at];
          @barrier;
          int scale = 1;
          if (t < n / 25) {{ const int far = 8 / (n / 25); scale = 2; @barrier; y[t] = x[far]; }}
          y[8 * b + t] = s[7 - t] * *from * scale;
        }}
    }}""",
    "a block with a cap": f"""{BLOCKS} {{
        @exclusive double r = x[b];
        for (int t = 0; t < 2; ++t; @inner) r *= w[t];
        for (int t = 0; t < min(pick[b], 8); ++t; @inner) y[8 * b + t] = r * r;
    }}""",
    "exclusive pointers": f"""{BLOCKS} {{
        @exclusive const double *p = x + b, *q;
        {EACH} {{ if (t % 3 == 1) p = w + t; q = x + 2 * t; }}
        {EACH} y[8 * b + t] = p[0] * p[1] * *q;
    }}""",
    "a struct that is read through an exclusive pointer": f"""{BLOCKS} {{
        @shared double2 s[8]; @exclusive double2 *mine;
        {EACH} {{ mine = &s[t]; s[t] = make_double2(x[t], w[t]); }}
        {EACH} s[t] = make_double2(mine->y, mine->x);
        {EACH} y[8 * b + t] = 2 * s[t].x + s[t].y;
    }}""",
    "unsigned counts": f"""const unsigned one = n / 24, four = n / 6;
        {FLAT} {{
          const double *before = x - one;
          double v = before[(long) i + one];
          for (int k = i % 4 - 2; k < four; ++k) v = v / 2 + x[k + 2];
          y[i] = v;
        }}""",
    "plain variables": f"""{BLOCKS} {{
        double v, chosen = 0, each[8], sum = a;
        const double scale = w[b] * w[b];
        {EACH} {{ v = x[8 * b + t]; v *= v; each[t] = v * scale; if (t == b) chosen = v; @reduce sum += v; }}
        sum = sqrt(sum);
        {EACH} y[8 * b + t] = each[7 - t] * chosen / sum;
    }}""",
    "plain arrays that positions choose from": f"""{BLOCKS} {{
        double weights[8], sums[8] = {{0}}; @exclusive double r = w[b];
        for (int k = 0; k < 8; ++k) weights[k] = w[k] * a;
        for (int t = 0; t < n / 3; ++t; @tile(4, , @inner)) sums[t] += r *= weights[t];
        {EACH} z[8 * b + t] = weights[t] * weights[pick[t] % 8];
        {EACH} y[8 * b + t] = weights[t] * sums[7 - t];
    }}""",
    "positions that meet in a plain variable": f"""{BLOCKS} {{
        double last[4] = {{0}}, seen[8] = {{0}};
        {EACH} last[pick[t] % 4] = x[8 * b + t];
        {EACH} {{ seen[pick[t] % 8] = x[t] * w[b]; y[8 * b + t] = seen[t] * last[t % 4]; }}
    }}""",
    "data around a nested outer loop": """for (int j = 0; j < 2; ++j; @outer) {
          @shared double s[4]; @exclusive double r;
          for (int b = 0; b < 3; ++b; @outer) {
            for (int t = 0; t < 4; ++t; @inner) { s[t] = x[4 * b + t]; r = w[t + j]; }
            for (int t = 0; t < 4; ++t; @inner) y[12 * j + 4 * b + t] = s[3 - t] * r;
          }
        }
        for (int j = 0; j < 2; ++j; @outer(1)) {
          @shared double s[4];
          for (int t = 0; t < 4; ++t; @inner) s[t] = w[t];
          for (int b = 0; b < 3; ++b; @outer(0)) {
            for (int t = 0; t < 4; ++t; @inner) s[t] *= x[4 * b + t];
            for (int t = 0; t < 4; ++t; @inner) z[12 * j + 4 * b + t] = s[3 - t];
          }
        }""",
    "rows": """for (int r = 0; r < 4; ++r; @tile(2, @outer, @inner)) {
        double top = -INFINITY, sum = 0;
        for (int c = 0; c < n / 4; ++c; @tile(4, , @inner)) @reduce top = max(top, x[r + 4 * c]);
        for (int c = 0; c < n / 4; ++c; @tile(4, , @inner)) @reduce sum += exp(x[r + 4 * c] - top);
        for (int c = 0; c < n / 4; ++c; @tile(4, , @inner)) y[r + 4 * c] = top * exp(x[r + 4 * c]) / sum;
    }""",
    "extremes in memory": f"""{FLAT} {{
        y[i] *= x[i];
        @reduce z[0] = max(z[0], y[i] * w[i]); @reduce z[1] += x[i]; @atomic z[2 + i % 2] = min(z[2 + i % 2], x[i]);
    }}""",
    "extremes in two stages": f"""{BLOCKS} {{
          double top = 0, tops[2] = {{0, 0}};
          {EACH} {{
            @reduce top = max(top, x[8 * b + t]);
            for (int k = 0; k < 2; ++k) @reduce tops[k] = max(tops[k], x[8 * b + t] * w[t + k]);
          }}
          @atomic y[0] = max(y[0], 2 * top * tops[0] * tops[1]);
        }}
        {FLAT} {{ if (i) z[i] = a * x[i]; @reduce z[0] = min(z[0], x[i] * w[i] / 2); }}""",
    "extremes beside other uses of their array": f"""{BLOCKS} {{
          @shared double s[3]; @exclusive double r = 0;
          s[0] = 0;
          for (int j = 0; j < 2; ++j; @inner) for (int t = 0; t < 4; ++t; @inner)
            for (int k = 0; k < 2; ++k) @reduce r = max(r, x[8 * b + 4 * j + t] * w[k]);
          for (int j = 0; j < 2; ++j; @inner) {{
            for (int t = 0; t < 4; ++t; @inner) @atomic s[0] = max(s[0], r);
            s[1 + j] = w[j];
          }}
          z[b] = s[0] * s[1] * s[2];
        }}
        {BLOCKS} {{ {EACH} @atomic y[0] = max(y[0], x[8 * b + t] * (b + 1)); y[1 + b] = w[b]; }}""",
    "an extreme that one iteration has to itself": f"""{FLAT} {{
        double top = w[i];
        for (int k = 0; k < 3; ++k) @reduce top = max(top, x[(i + k) % n]);
        y[i] = top * top;
    }}""",
    "an update that is made atomic": f"{FLAT} if (x[i] > 0.6) y[0] = fmax(y[0], 2 * x[i]);",
    "tiles": """for (int j = 0; j < 4; ++j; @tile(2, @outer, @inner)) {
          const double scale = w[j] * a;
          for (int i = 0; i < 6; ++i; @tile(4, @outer, @inner)) y[6 * j + i] = scale * x[i];
        }
        for (int i = 0; i < 2; ++i; @tile(2, @outer, @inner, check=false)) {
          double v = x[i];
          for (int k = 0; k < 5; ++k; @tile(2)) v = sin(v * w[k]);
          z[i] = v;
        }""",
    "nested tiles that are not checked, or have a barrier": """
        for (int j = 0; j < 3; ++j; @tile(2, @outer, @inner, check=false))
          for (int i = 0; i < n / 5; ++i; @tile(3, @outer, @inner, check=false)) y[6 * j + i] *= x[i] * w[j];
        for (int j = 0; j < 3; ++j; @tile(2, @outer, @inner)) {
          const int row = 8 * j;
          for (int i = 0; i < 7; ++i; @tile(4, @outer, @inner)) {
            y[row + i] *= x[i];
            @barrier;
            z[row + i] = y[row + i / 4 * 4] * y[row + i];
          }
        }""",
    "a store between tiles": """for (int j = 0; j < 3; ++j; @tile(2, @outer, @inner)) {
        const double v = x[j] * x[j];
        if (v > 0.5) y[20 + j] = v;
        for (int i = 0; i < n / 4; ++i; @tile(2, @outer, @inner)) y[i + n / 4 * j] = v * x[i];
    }""",
    "several nests": f"""{FLAT} y[i] = sin(x[i]) * y[i];
        {FLAT} @reduce z[0] += y[i] * y[i];
        {FLAT} y[i] = y[i] / z[0];""",
    "host code": """double step = a * a, *from = y, *to = z;
        for (int sweep = 0; sweep < n / 4; ++sweep) {
          step *= a;
          for (int i = 1; i < n - 1; ++i; @tile(8, @outer, @inner))
            to[i] = sin(from[i - 1]) * from[i + 1] + step * x[i];
          double *swap = from; from = to; to = swap;
          if (sweep == 4) return;
        }""",
    "many steps": f"for (int step = 0; step < 22 * n; ++step) {FLAT} y[i] += sin(y[i] * x[i]) / 500;",
    "a stencil": """for (int j = 1; j < n / 6 - 1; ++j; @tile(2, @outer, @inner))
        for (int i = 0; i < 5; ++i; @tile(4, @outer, @inner)) {
          const int at = i + 6 * j;
          double sum = i > 0 ? x[at - 1] : 0;
          for (int d = -1; d <= 1; ++d) sum += w[1 + d] * x[at + 1 + 6 * d];
          y[at] *= sin(sum);
        }""",
    "a matrix product": """for (int i = 0; i < 3; ++i; @tile(2, @outer, @inner))
        for (int j = 0; j < n / 6; ++j; @tile(2, @outer, @inner)) {
          double sum = 0;
          for (int p = 0; p < n / 5; ++p) sum += x[p + n / 5 * i] * w[j + n / 6 * p];
          y[j + n / 6 * i] = sum;
        }""",
    "an operator for all elements": """for (int b = 0; b < n / 4 - 1; ++b; @outer) {
        @shared double s[4]; @exclusive int e;
        const double scale = a * a;
        for (int i = 4 * b; i < 4 * b + 4; ++i; @inner) { e = b + 1; s[i - 4 * b] = x[i] * scale; }
        for (int i = 0; i < 4; ++i; @inner) {
          double sum = 0;
          for (int m = 0; m < 4; ++m) sum += w[i + 4 * m] * s[m];
          y[4 * b + i] = sum * x[3 * e] - x[3 * e + 2] * sum * sum;
        }
    }""",
    "factors for all positions": """for (int b = 0; b < 2; ++b; @outer) {
        @shared double d[2][2]; @exclusive double r[2];
        for (int j = 0; j < 2; ++j; @inner) for (int i = 0; i < 2; ++i; @inner) {
          d[j][i] = x[i + 2 * j];
          for (int k = 0; k < 2; ++k) r[k] = y[8 * b + 4 * k + 2 * j + i];
        }
        for (int k = 0; k < 2; ++k) for (int j = 0; j < 2; ++j; @inner) for (int i = 0; i < 2; ++i; @inner) {
          double sum = 0;
          for (int m = 0; m < 2; ++m) sum += d[k][m] * r[m];
          z[8 * b + 4 * k + 2 * j + i] = sum;
        }
    }""",
    "a table for all positions": f"""{BLOCKS} for (int t = 0; t < 4; ++t; @inner)
        for (int f = 0; f < 2; ++f) y[(8 * b + 2 * t + f + pick[0]) % n] = w[f] * x[b + t];""",
    "products within a block": """for (int b = 0; b < 2; ++b; @outer) {
        @shared double s[2][2][6]; @exclusive int row;
        for (int j = 0; j < 2; ++j; @inner) for (int i = 0; i < 4; ++i; @inner)
          for (int f = 0; f < 2; ++f) for (int m = i; m < 6; m += 4) s[f][j][m] = x[12 * b + 6 * j + m] * (f + 1);
        for (int j = 0; j < 2; ++j; @inner) for (int i = 0; i < 4; ++i; @inner) if (i < 3 && (row = b + j) < 2) {
          double r[2] = {0, 0}, q = 0;
          for (int m = 0; m < 6; ++m) for (int f = 0; f < 2; ++f) r[f] += w[m + 6 * i] * sin(s[f][j][m]);
          for (int m = 0; m < 2; ++m) q += w[m + j] * s[0][m][i];
          y[8 * b + 4 * j + i] = r[0] * r[1] * q;
        }
    }""",
}


def arguments(n=24):
    rng = np.random.default_rng(1)
    x, w, y, z = 0.5 + rng.random((4, n))
    return {"n": n, "a": 0.75, "pick": rng.integers(0, n, n, np.int32), "x": x, "w": w, "y": y, "z": z}


def source_of(case):
    return kernel_with(CASES[case]) if isinstance(CASES[case], str) else kernel_with(*CASES[case][::-1])


@pytest.mark.parametrize("case", CASES)
def test_derivatives_are_right_and_have_no_race(case):
    check(toolchains.device("Check"), source_of(case), arguments(), wrt=["a", "x", "w"])
