"""Vector add in Triton, which reads a kernel from its file."""

import triton
import triton.language as tl


@triton.jit
def triton_add(n, a, b, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(a + at, mask=inside) + tl.load(b + at, mask=inside), mask=inside)
