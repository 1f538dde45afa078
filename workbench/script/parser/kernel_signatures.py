"""Reading the decorator, the parameters and the result of a kernel."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import DTYPES
from workbench.script import kernel_frames as frames
from workbench.script.kernel_frames import KernelFrame
from workbench.script.parser.reader import Reader, called_name, plain_parameters
from workbench.script.scalars import ScalarType
from workbench.symbolic import Symbol


def begin_kernel(reader: Reader, node: ast.FunctionDef, name: str) -> None:
    decorator = next(each for each in node.decorator_list if called_name(each) == "prim_func")
    made = reader.evaluate(decorator)
    reader.draft.begin_kernel(isinstance(made, KernelFrame) and made.is_private)
    frames.func_name(name)
    keywords = decorator.keywords if isinstance(decorator, ast.Call) else []
    is_stated = any(each.arg == "s_tir" and reader.evaluate(each.value) for each in keywords)
    # Up to TVM 0.23 there was one dialect, so text with blocks that does not say `s_tir=True` is that old.
    is_older = not is_stated and (reader.evaluate.trusted or any(map(_needs_s_tir, ast.walk(node))))
    reader.draft.kernel.s_tir, reader.draft.kernel.hoists_allocations = is_stated or is_older, is_older


def _needs_s_tir(node: ast.AST) -> bool:
    """A macro, which is called by a plain name, may hold a block."""
    if not isinstance(node, ast.Call):
        return False
    is_macro = isinstance(node.func, ast.Name) and node.func.id != "range"
    return is_macro or called_name(node) in ("block", "sblock", "sblock_alloc_buffer")


def read_signature(reader: Reader, node: ast.FunctionDef) -> None:
    arguments = plain_parameters(node, "a kernel")
    for name in reader.source.type_parameters(node):
        reader.define(name, Symbol.named(name))
    # Scalars come first, because the shape of an earlier buffer may mention one.
    scalars = {}
    for argument in arguments:
        with reader.at(argument):
            if argument.annotation is None:
                raise WorkbenchError(f"the parameter `{argument.arg}` needs a type, such as T.Buffer(...)")
            if isinstance(argument.annotation, ast.Attribute):
                scalars[argument.arg] = reader.evaluate(argument.annotation)
    for name, stated in scalars.items():
        if isinstance(stated, ScalarType):
            reader.define(name, Symbol.named(name, stated.dtype))
    declared = {name: dtype for name, dtype in _declared_sizes(node) if name not in scalars}
    params = {}
    for argument in arguments:
        with reader.at(argument):
            assert argument.annotation is not None
            stated = scalars.get(argument.arg) or _buffer_type(reader, argument.annotation, declared)
            params[argument.arg] = frames.arg(argument.arg, stated)
    for name, param in params.items():
        reader.define(name, param)
    if node.returns is not None and (result := reader.evaluate(node.returns)) is not None:
        frames.func_ret(result)


def is_declaration(node: ast.expr) -> bool:
    """Whether this is written as `T.int64()`, `T.var("int32")` or `T.handle("float32")` is."""
    return isinstance(node, ast.Call) and (not node.args or called_name(node) in ("var", "handle"))


def _declared_sizes(node: ast.FunctionDef) -> Iterator[tuple[str, str]]:
    """TVM states the dtype of an int32 size after the signature that uses it, as `n = T.int32()`."""
    for statement in node.body:
        match statement:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                pairs = list(zip(targets, values, strict=False))
            case ast.Assign(targets=[target], value=value):
                pairs = [(target, value)]
            case _:
                continue
        for name, call in pairs:
            if isinstance(name, ast.Name) and is_declaration(call) and (dtype := called_name(call)) in DTYPES:
                yield name.id, str(dtype)


def _buffer_type(reader: Reader, annotation: ast.expr, declared: Mapping[str, str]) -> Any:
    """A quoted size is read as the expression that it holds, so its literals keep their widths."""
    match annotation:
        case ast.Call(func=func, args=[ast.Tuple(elts=sizes), *rest], keywords=keywords):
            shape = ast.Tuple([_unquoted(reader, size, declared) for size in sizes], ast.Load())
            for part in (part for keyword in keywords for part in ast.walk(keyword)):
                _declare_stride(reader, part, declared)
            call = ast.Call(func, [ast.copy_location(shape, annotation), *rest], keywords)
            return reader.evaluate(ast.copy_location(call, annotation))
    return reader.evaluate(annotation)


def _declare_stride(reader: Reader, node: ast.AST, declared: Mapping[str, str]) -> None:
    """TVM may also name a stride or an offset in the signature, and declare it only in the body."""
    if isinstance(node, ast.Name) and node.id in declared:
        reader.define(node.id, Symbol.named(node.id, declared[node.id]))


def _unquoted(reader: Reader, size: ast.expr, declared: Mapping[str, str]) -> ast.expr:
    if not (isinstance(size, ast.Constant) and isinstance(size.value, str)):
        return size
    try:
        expression = ast.parse(size.value.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise WorkbenchError(f"cannot read {size.value!r} as a size") from None
    for part in ast.walk(expression):
        ast.copy_location(part, size)
    for name in {part.id for part in ast.walk(expression) if isinstance(part, ast.Name)} - {"T"}:
        if name in declared or not isinstance(reader.evaluate.names.get(name), Symbol):
            reader.define(name, Symbol.named(name, declared.get(name, "int64")))
    return expression
