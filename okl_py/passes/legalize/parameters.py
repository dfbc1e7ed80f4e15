"""On a target with buffers, replaces the parameters that a device kernel cannot take as they are.

A pointer cannot point into the middle of a buffer, and a parameter cannot be or hold a `bool`:

    void k(float *a, bool flag) {            void k(float *a_buffer, long a_offset, uchar flag_byte) {
                                               float *a = (float *) ((char *) a_buffer + a_offset);
                                               bool flag = flag_byte;
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build
from okl_py.tree import nodes as n
from okl_py.tree.types import BOOL, CHAR, CONST, LONG, UCHAR, Array, Field, Pointer, Record, Space, Type, innermost

Replacement = tuple[list[n.Symbol], n.Expr]
"""The parameters that stand for one, and its value in terms of them."""


def legalize_parameters(site: Site) -> Variant:
    variant = site.variant
    if not site.target.buffers:
        return variant
    signature, setup = [], []
    for parameter in variant.parameters:
        # This package's runtime may pass a slice of a buffer for any pointer.
        may_be_inside = site.compilation.for_runtime or parameter in variant.moved_pointers
        if isinstance(parameter.type, Pointer) and may_be_inside:
            declared, value = _with_offset(parameter, parameter.type)
        elif _holds_bool(parameter.type):
            declared, value = _as_bytes(parameter)
        else:
            signature.append(parameter)
            continue
        signature += declared
        setup.append(n.Declare(parameter.span, parameter, value))
    return replace(variant, signature=tuple(signature), body=(*setup, *variant.body))


def _with_offset(parameter: n.Symbol, type: Pointer) -> Replacement:
    buffer = replace(parameter, name=f"{parameter.name}_buffer")
    offset = n.Symbol(f"{parameter.name}_offset", LONG, CONST)
    start = build.cast(build.variable(buffer), replace(type, target=CHAR))
    return [buffer, offset], build.cast(build.binary("+", start, build.variable(offset)), type)


def _as_bytes(parameter: n.Symbol) -> Replacement:
    if parameter.type is BOOL:
        byte = replace(parameter, name=f"{parameter.name}_byte", type=UCHAR)
        return [byte], build.variable(byte)
    box = Record(f"{parameter.type}_bytes")
    box.define([Field("bytes", Array(UCHAR, parameter.type.size))], parameter.type.alignment)
    boxed = replace(parameter, name=f"{parameter.name}_bytes", type=box)
    address = build.address_of(build.variable(boxed))
    return [boxed], build.dereference(build.cast(address, Pointer(parameter.type, CONST, Space.PRIVATE)))


def _holds_bool(type: Type) -> bool:
    type = innermost(type)
    return type is BOOL or (isinstance(type, Record) and any(map(_holds_bool, {field.type for field in type.fields})))
