"""Declarations of variables, typedefs and functions."""

from __future__ import annotations

from dataclasses import replace

from okl_py.diagnostics import TranslationError
from okl_py.frontend.lexer import Token
from okl_py.frontend.semantics import conversions, initializers, numbers, typenames
from okl_py.frontend.semantics.context import Context, Scope
from okl_py.frontend.semantics.typenames import Declarator
from okl_py.frontend.syntax import Syntax, span_of
from okl_py.tree import build, walk
from okl_py.tree import nodes as n
from okl_py.tree import types as t
from okl_py.tree.arithmetic import convert

_SPACES = {"@globalPtr": t.Space.GLOBAL, "@shared": t.Space.SHARED}


def declaration(context: Context, syntax: Syntax) -> list[n.Stmt]:
    base = typenames.specifiers(context, syntax.children[0])
    statements: list[n.Stmt] = []
    for declarator_syntax, init in (child.children for child in syntax.children[1:]):
        named = typenames.declarator(context, base, declarator_syntax, syntax.span)
        if init is not None and (named.parameters is not None or "typedef" in base.words):
            raise TranslationError("only a variable can have an initialiser", named.span)
        if "typedef" in base.words:
            _typedef(context, named)
        elif named.parameters is not None:
            # A prototype without a definition announces a function of the library or of the backend.
            if named.span.text in context.defined_functions:
                function(context, named)
        elif context.function is None or (base.words & {"static", "extern"} and "@shared" not in _storage_marks(named)):
            _table(context, named, init)
        else:
            statements.append(_local(context, named, init))
    return statements


def static_assertion(context: Context, syntax: Syntax) -> None:
    condition, reason = syntax.children
    if not context.integer(condition, "the condition of a static_assert"):
        said = f": {' '.join(token.text for token in reason.children)}" if reason else ""
        raise TranslationError(f"this static assertion fails{said}", syntax.span)


def _typedef(context: Context, named: Declarator) -> None:
    named.allow_only("a typedef", "@globalPtr", "@shared", "@exclusive")
    if named.parameters is not None:
        raise TranslationError("OKL has no function types", named.span)
    if isinstance(named.declared.type, t.Record) and not named.declared.type.name:
        named.declared.type.name = named.span.text
    context.declare(named.span, replace(named.declared, storage=_storage_marks(named)))


def _storage_marks(named: Declarator) -> frozenset[str]:
    return named.declared.storage | (named.attributes.keys() & {"@shared", "@exclusive"})


def _symbol(context: Context, named: Declarator, storage: n.Storage) -> n.Symbol:
    declared = named.declared
    name = named.name.text if named.name else "unused"
    symbol = n.Symbol(name, declared.type, declared.qualifiers, storage, named.span, restrict=declared.restrict)
    if declared.reference:
        symbol.type, symbol.qualifiers = t.Pointer(declared.type, declared.qualifiers), t.PLAIN
        context.references.add(symbol)
    if declared.shape:
        context.shapes[symbol] = declared.shape
    if named.name:
        context.declare(named.name, symbol)
    return symbol


def _variable(context: Context, named: Declarator, storage: n.Storage, init: Syntax | Token | None) -> n.Declare:
    value = None
    if typenames.AUTO in (named.declared.type, build.pointee(named.declared.type)) and init is not None:
        value = context.expression(init)
        value = conversions.referent(value) if named.declared.reference else numbers.stored(value)
        if value.type is t.UNKNOWN:
            raise TranslationError("the type of this value is known only to the backend; write it out", value.span)
        named.declared = replace(named.declared, type=value.type if named.declared.reference else build.decayed(value))
    symbol = _symbol(context, named, storage)
    symbol.alignment = typenames.alignment(context, named.attributes)
    if named.declared.reference:
        value = value or (conversions.referent(context.expression(init)) if init else None)
        if value is None or not build.is_lvalue(value):
            raise TranslationError(f"the reference '{symbol.name}' needs a variable to refer to", named.span)
        value = conversions.bind_reference(context, value, symbol.type)
        if conversions.is_temporary(value):
            raise TranslationError(f"the reference '{symbol.name}' needs a variable of its own type", named.span)
    elif init is not None:
        value = value or initializers.initializer(context, init, symbol.type)
        if isinstance(symbol.type, t.Array):
            symbol.type = value.type
    typenames.require_complete(symbol.type, f"'{symbol.name}'", named.span)
    constant = symbol.qualifiers == t.CONST and isinstance(symbol.type, t.Scalar)
    if constant and value is not None and value.value is not None:
        symbol.value = convert(value.value, symbol.type)  # type: ignore[arg-type]
    if isinstance(symbol.type, t.Array) and symbol.qualifiers == t.CONST and value is not None:
        is_constant = all(isinstance(part, n.Braces) or part.value is not None for part in walk.walk(value))  # type: ignore[attr-defined]
        symbol.contents = value if is_constant else None
    return n.Declare(named.span, symbol, value)


def _local(context: Context, named: Declarator, init: Syntax | Token | None) -> n.Stmt:
    named.allow_only("a local variable", "@shared", "@exclusive", "@globalPtr", "aligned")
    marks = _storage_marks(named)
    # On a pointer with an initialiser, @shared says where it points, as it does on a parameter.
    shared = "@shared" in marks and not (isinstance(named.declared.type, t.Pointer) and init is not None)
    if shared and ("@exclusive" in marks or init is not None):
        problem = "have an initialiser; assign to it in an @inner loop" if init is not None else "be @exclusive"
        raise TranslationError(f"a @shared variable cannot {problem}", named.span)
    storage = n.Storage.SHARED if shared else n.Storage.EXCLUSIVE if "@exclusive" in marks else n.Storage.LOCAL
    declaration = _variable(context, named, storage, init)
    if not shared:
        _state_space(declaration.symbol, named)
    return declaration


def _table(context: Context, named: Declarator, init: Syntax | Token | None) -> None:
    """A file-scope or static variable. It is a constant, whether or not it says so."""
    named.allow_only("a file-scope or static variable", "aligned")
    if init is None or named.declared.reference:
        message = f"'{named.span.text}' needs a constant value: file-scope and static variables are read-only"
        raise TranslationError(message, named.span)
    named.declared = replace(named.declared, qualifiers=t.CONST)
    declaration = _variable(context, named, n.Storage.FILE, init)
    symbol, value = declaration.symbol, declaration.init
    assert value is not None
    if symbol in walk.symbols_in(value):
        raise TranslationError(f"the value of '{symbol.name}' cannot refer to the variable itself", named.span)
    symbol.contents = _constant(value)


def _constant(value: n.Expr) -> n.Expr:
    if isinstance(value, n.Braces):
        return replace(value, items=tuple([_constant(item) for item in value.items]))
    if (
        isinstance(value, n.Variable)
        and value.symbol.storage is n.Storage.FILE
        and isinstance(value.type, t.Record | t.Pointer)
    ):
        return value.symbol.contents or value
    if value.value is not None:
        return value if isinstance(value, n.Literal) else build.folded(value)
    match value:
        case n.Conditional(condition=n.Expr(value=int(holds))):
            return _constant(value.then if holds else value.otherwise)
        case n.Cast(type=t.Pointer()) | n.Binary(op="+" | "-", type=t.Pointer()):
            return walk.map_children(value, _constant)
        case n.AddressOf():
            return walk.map_children(value, _constant_place)
        case n.Expr(type=t.Array()):
            return _constant_place(value)
    raise TranslationError("a file-scope or static variable's initialiser must be constant", value.span)


def _constant_place(place: n.Expr) -> n.Expr:
    """A string, or a part of a file-scope variable."""
    match place:
        case n.String() | n.Variable(symbol=n.Symbol(storage=n.Storage.FILE)):
            return place
        case n.Member():
            return walk.map_children(place, _constant_place)
        case n.Index() | n.Dereference():
            return walk.map_children(place, _constant)
    raise TranslationError("a file-scope or static variable can point only at strings and others like it", place.span)


def _state_space(symbol: n.Symbol, named: Declarator) -> None:
    for name in _SPACES.keys() & named.attributes.keys():
        if not isinstance(symbol.type, t.Pointer):
            raise TranslationError(f"here {name} applies to pointers only", named.attributes[name].span)
        symbol.points_into = _SPACES[name]


def function(context: Context, named: Declarator) -> tuple[n.Function, Scope]:
    """Declare a function, or match its prototype. Gives the scope of its parameters too."""
    named.allow_only("a function", "@kernel", "@globalPtr")
    is_kernel, declared = "@kernel" in named.attributes, named.declared
    result = t.Pointer(declared.type, declared.qualifiers) if declared.reference else declared.type
    if is_kernel and result is not t.VOID:
        raise TranslationError(f"a @kernel returns void, not '{result}'", named.span)
    if result is not t.VOID:
        typenames.require_complete(t.VOID if isinstance(result, t.Array) else result, "the result", named.span)
    scope = Scope(context.scope, of_parameters=True)
    with context.inside(scope):
        listed = [_parameter(context, syntax, is_kernel) for syntax in named.parameters or ()]
    parameters = tuple(parameter for parameter in listed if parameter)
    scope.of_parameters = False

    def signature(function: n.Function) -> list[object]:
        return [function.result, *((p.type, p in context.references) for p in function.parameters)]

    new = n.Function(named.span.text, result, parameters, named.span, is_kernel=is_kernel)
    old = context.functions.setdefault(new.name, new)
    if signature(old) != signature(new):
        message = f"'{new.name}' is declared again with other types; OKL has no overloading"
        raise TranslationError(message, named.span, [("the earlier declaration", old.span)])
    if old.body is None and old is not context.function:
        old.parameters, old.span, old.is_kernel = parameters, named.span, is_kernel or old.is_kernel
    for at, syntax in enumerate(named.parameters or ()):
        if (default := syntax.children[2]) is not None:
            if is_kernel:
                raise TranslationError("a kernel's parameter cannot have a default value", span_of(default))
            context.defaults[old, at] = default
    if context.scope.names.get(new.name) is not old:
        context.declare(named.span, old)
    if declared.reference:
        context.references.add(old)
    return old, scope


def _parameter(context: Context, syntax: Syntax, of_kernel: bool) -> n.Symbol | None:
    base = typenames.specifiers(context, syntax.children[0])
    named = typenames.declarator(context, base, syntax.children[1], syntax.span)
    if of_kernel:
        named.allow_only("a kernel's parameter", "@globalPtr")
    else:
        named.allow_only("a parameter", "@globalPtr", "@shared")
    declared = named.declared
    if declared.type is t.VOID and named.name is None:
        return None
    if named.parameters is not None:
        raise TranslationError("OKL has no pointers to functions", named.span)
    if of_kernel and declared.reference:
        declared = replace(declared, reference=False)
    if isinstance(declared.type, t.Array) and not declared.reference:
        declared = replace(declared, type=t.Pointer(declared.type.element, declared.qualifiers), qualifiers=t.PLAIN)
    named.declared = declared
    symbol = _symbol(context, named, n.Storage.PARAMETER)
    typenames.require_complete(symbol.type, f"the parameter '{symbol.name}'", named.span)
    _state_space(symbol, named)
    return symbol
