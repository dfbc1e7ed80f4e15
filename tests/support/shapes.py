"""Sources that grow in one direction. Each has a kernel `k(n, out)` that sets `out[0]` when `n` is 1."""

NEST = "for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < 1; ++t; @inner)"


def kernel(body, before=""):
    return f"{before}\n@kernel void k(const int n, int *out) {{\n{body}\n}}"


def on_device(code, before=""):
    return kernel(f"{NEST} {{ int v = 0;\n{code}\nout[0] = v; }}", before)


def on_host(code, before=""):
    return kernel(f"int v = 0;\n{code}\n{NEST} out[0] = v;", before)


def lines(count, template):
    return "\n".join(template.replace("#", str(at + 1)).replace("$", str(at)) for at in range(count))


LONG = {
    "sum": lambda size: (f"v = {' + '.join(['n'] * size)};",),
    "statements": lambda size: (lines(size, "v += n;"),),
    "locals": lambda size: (f"const int a0 = 0;{lines(size, 'const int a# = a$ + n;')} v = a{size};",),
    "branches": lambda size: (lines(size, "if (n <= #) v++;"),),
    "conjunction": lambda size: (f"if ({' && '.join(['n > 0'] * size)}) v = {size};",),
    "cases": lambda size: (f"switch (n) {{ {lines(size, 'case #: v++;')} }}",),
    "helpers": lambda size: (lines(size, "v += f#(n);"), lines(size, "int f#(int a) { return a; }")),
    "table": lambda size: (f"v = table[n] * {size};", f"const int table[] = {{{'1, ' * size}}};"),
}
DEEP = {
    "parentheses": lambda size: (f"v = {'(n + ' * size}0{')' * size};",),
    "negations": lambda size: (f"v = {size} * ({'!!' * size}n);",),
    "conditionals": lambda size: (f"v = {'!n ? 0 : ' * size}{size};",),
    "else-if": lambda size: (f"{lines(size, 'if (n == -#) v = -#; else')} v = {size};",),
    "ifs": lambda size: (f"{'if (n) { v++; ' * size}{'}' * size}",),
    "loops": lambda size: (f"{lines(size, 'for (int i# = 0; i# < n; ++i#)')} v = {size};",),
    "calls": lambda size: (f"v = {'f(' * size}0{')' * size};", "int f(int a) { return a + 1; }"),
    "call chain": lambda size: (
        f"v = f{size}(0);",
        "int f0(int a) { return a; }" + lines(size, "int f#(int a) { return f$(a) + 1; }"),
    ),
    "pointers": lambda size: (f"p{size} p = 0; v = {size} * !p;", "typedef int p0;" + lines(size, "typedef p$ *p#;")),
    "structs": lambda size: (
        f"s{size} s = {{{size}}}; v = *(int *) &s;",
        "struct s0 { int a; };" + lines(size, "struct s# { s$ a; };"),
    ),
}
"""Each gives the code that sets `v` to the size, and perhaps what comes before the kernel."""
