"""On OpenCL, which has no way to abort a kernel, makes a failed `assert` leave its message for the runtime.

The device kernel takes one more parameter, a buffer, and passes it on to each helper that can fail. Only this package's
runtime knows of that buffer, so kernels for the other launchers keep their parameters, and only print the message.

A thread also returns after a failure, so that it does not make the access that the assertion was guarding. It cannot
do so in a kernel with barriers, where the rest of its block would wait for it.
"""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import NOWHERE
from okl_py.passes.compilation import Site
from okl_py.plan import Variant
from okl_py.tree import build, helpers, walk
from okl_py.tree import nodes as n
from okl_py.tree.types import CHAR, INT, PLAIN, VOID, Array, Pointer, Space, Type, holds_pointers


def report_assertions(site: Site) -> Variant:
    variant = site.variant
    if not (site.target.buffers and site.compilation.for_runtime and _can_fail(*variant.body)):
        return variant
    # A function that only the backend knows, or assembly, may be a barrier too.
    may_wait = any(isinstance(node, n.Barrier | n.OpaqueCode) for node in walk.walk_with_helpers(*variant.body))
    kernel = _AssertionRewriter(site.kernel.host.name, VOID, may_return=not may_wait, copies={})
    signature = (*(variant.signature or variant.parameters), kernel.failure)
    return replace(variant, signature=signature, body=kernel.rewritten(variant.body), reports_failure=True)


def _is_assert(node: n.Node) -> bool:
    return isinstance(node, n.Builtin) and node.name == "assert"


def _can_fail(*roots: n.Node) -> bool:
    return any(map(_is_assert, walk.walk_with_helpers(*roots)))


class _AssertionRewriter:
    """Rewrites a device kernel, or one of its helpers."""

    def __init__(self, kernel: str, result: Type, may_return: bool, copies: helpers.Copies) -> None:
        self.failure = n.Symbol("failure", Pointer(INT, PLAIN, Space.GLOBAL), storage=n.Storage.PARAMETER)
        """The buffer. Its first word is zero until an assertion fails."""
        self._kernel, self._result, self._may_return, self._copies = kernel, result, may_return, copies

    def rewritten(self, body: n.Body) -> n.Body:
        # A helper that fails gives zero, which its caller uses for the rest of one statement. Null would be a fault.
        if self._may_return and not holds_pointers(self._result):
            body = walk.map_statements(body, self._returning_on_failure)
        return walk.rewrite_body(body, self._with_buffer)

    def _leave(self) -> n.Body:
        """Statements that return from the function, with zero if it has a result."""
        if self._result is VOID:
            return (n.Return(NOWHERE),)
        declaration, nothing = build.define("nothing", build.zero(self._result, NOWHERE), self._result)
        return declaration, n.Return(NOWHERE, nothing)

    def _leave_if_failed(self) -> n.Stmt:
        return n.If(NOWHERE, build.dereference(build.variable(self.failure)), self._leave())

    def _returning_on_failure(self, statement: n.Stmt) -> n.Body:
        """The statement, followed by a return if an assertion has failed in its own expressions."""
        if isinstance(statement, n.Return) or not _can_fail(*walk.expressions(statement)):
            return (statement,)
        match statement:
            case n.Evaluate(expr=n.Builtin(name="assert", arguments=(holds, message)) as call) if not _can_fail(holds):
                # The usual form needs no look at the buffer.
                fail = replace(statement, expr=replace(call, arguments=(build.ZERO, message)))
                return (n.If(statement.span, build.unary("!", holds), (fail, *self._leave())),)
            case n.If():
                statement = walk.map_bodies(statement, lambda body: (self._leave_if_failed(), *body))
            case n.Loop():
                statement = replace(statement, body=(self._leave_if_failed(), *statement.body))
        return statement, self._leave_if_failed()

    def _with_buffer(self, node: n.Node) -> n.Node | None:
        """Hands the buffer to an assertion, or to a helper that can fail."""
        match node:
            case n.Builtin(name="assert", arguments=(holds, n.String() as message)):
                data = f"kernel '{self._kernel}': ".encode() + message.data
                message = replace(message, type=Array(CHAR, len(data) + 1), data=data)
                arguments = walk.rewrite(holds, self._with_buffer), message, build.variable(self.failure)
                return replace(node, name="reported_assert", arguments=arguments)
            case n.Call() if (helper := self._helper(node.function)) is not node.function:
                given = [walk.rewrite(argument, self._with_buffer) for argument in node.arguments]
                return replace(node, function=helper, arguments=(*given, build.variable(self.failure)))
        return None

    def _helper(self, function: n.Function) -> n.Function:
        """A copy that takes the buffer, or the function itself if it cannot fail."""
        if function in self._copies or not _can_fail(*function.body or ()):
            return self._copies.setdefault(function, function)
        rewriter = _AssertionRewriter(self._kernel, function.result, self._may_return, self._copies)
        return helpers.rewritten(function, self._copies, rewriter.rewritten, (*function.parameters, rewriter.failure))
