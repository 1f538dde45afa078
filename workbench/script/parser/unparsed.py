"""The last resort for a kernel that cannot be read: keeping its text, so that its module still opens.

A mistake must not be hidden this way. So a kernel is kept only if it uses something that is known to be
missing here, or if TVM printed it. And TVM executes the text that it is given, so what is kept holds nothing
but TVMScript: no import, no undefined name, and no attribute that leads out of `T`.
"""

import ast
import copy
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Attrs, MissingConstant
from workbench.ir.intrinsics import NOT_INTRINSICS, is_intrinsic_name, may_be_intrinsic
from workbench.ir.kernel import Buffer, PrimFunc, Unparsed
from workbench.ir.kernel_exprs import GlobalCall
from workbench.script import kernel_frames as frames, tir
from workbench.script.intrinsics import MissingName, MisspeltName, likely_meant
from workbench.script.parser.expressions import Members, UndefinedName
from workbench.script.parser.kernel_signatures import is_declaration, read_signature
from workbench.script.parser.reader import Reader, called_name, plain_parameters
from workbench.script.printer.kernel_headers import KEPT_AS_TEXT
from workbench.symbolic import Symbol

_PRINTED_BY_TVM = "from tvm.tirx.layout import Axis"
"""TVM puts this import above every text that has a kernel."""

_STATEMENTS = (
    *(ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Assert, ast.Pass),
    *(ast.For, ast.While, ast.If, ast.With, ast.Return, ast.Break, ast.Continue),
)
_FOREIGN = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.JoinedStr, ast.comprehension)
_GLOBALS = ("T", "I", "Axis", "Module", "range", "float")
_MEMBERS = (
    *("data", "ty", "source", "shape", "strides", "elem_offset", "byte_offset", "dtype", "layout", "astype"),
    *("access_ptr", "ptr_to", "vload", "vstore", "view", "local", "permute", "partition"),
)


def keep_as_text(reader: Reader, node: ast.FunctionDef, name: str, error: WorkbenchError) -> PrimFunc:
    """The kernel that `error` kept from being read. If it cannot be kept, this raises."""
    is_unheard_of = isinstance(error, MissingName) and may_be_intrinsic(error.name)
    is_excused = (isinstance(error, UnsupportedError) and not is_unheard_of) or _is_printed(reader, node)
    if reader.evaluate.trusted or not is_excused or _is_slip(error, node):
        raise error
    with reader.evaluate.scope():
        for each in reader.source.type_parameters(node):
            reader.define(each, Symbol.named(each))
        kept = _SelfContained(reader, node).visit(copy.deepcopy(node))
        sizes = sorted(x for x in _free_names(kept) if isinstance(reader.evaluate.names.get(x), Symbol))
        if (fault := _first_fault(kept, sizes)) is not None:
            if isinstance(fault, ast.Name | ast.Attribute):
                with suppress(UnsupportedError):
                    reader.evaluate(fault)  # which says that it is not defined, or is misspelt
            raise error
        kernel = _outline(reader, kept, name)
    pointers = (each.data if isinstance(each, Buffer) else each for each in kernel.params)
    callees = sorted({x.attr for x in ast.walk(kept) if _is_member_of(x, "Module")})  # type: ignore[attr-defined]
    text = Unparsed(
        f"({ast.unparse(kept.args)})" + (f" -> {ast.unparse(kept.returns)}" if kept.returns else ""),
        tuple(line for each in kept.body for line in ast.unparse(each).split("\n")),
        tuple(sizes),
        (*pointers, *(GlobalCall(callee, (), "void") for callee in callees)),
        f"`{name}` is kept as text, and cannot be run: {error.message}",
        location=error.location or reader.source.location(node),
    )
    return replace(kernel, body=(text,))


def check_unparsed(text: Unparsed) -> None:
    """Refuse text, from a file, that `keep_as_text` would not have kept."""
    try:
        module = ast.parse("\n ".join((f"def kernel{text.signature}:", *text.lines, "pass")))
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError("the text of a kernel is not Python") from None
    match module.body:
        case [ast.FunctionDef() as node] if _first_fault(node, text.type_variables) is None:
            is_in_lines = not any({"\n", "\r"} & set(line) for line in (text.signature, *text.lines))
            if is_in_lines and all(map(str.isidentifier, text.type_variables)):
                return
    raise ValueError("the text of a kernel is not TVMScript")


def _is_slip(error: WorkbenchError, node: ast.FunctionDef) -> bool:
    """Whether a name is wrong. The only such fault of TVM's is to declare a symbol just after its use."""
    if not isinstance(error, UndefinedName):
        return isinstance(error, MisspeltName)
    declarations = (x for x in ast.walk(node) if isinstance(x, ast.Assign) and is_declaration(x.value))
    return not any(f"`{ast.unparse(each.targets[0])}`" in error.message for each in declarations)


def _is_printed(reader: Reader, node: ast.FunctionDef) -> bool:
    """By TVM, or by the workbench as a kernel that it kept."""
    lines = reader.source.lines
    is_marked = any(KEPT_AS_TEXT in line for line in lines[node.lineno : node.body[0].lineno])
    return is_marked or any(line.endswith(_PRINTED_BY_TVM) for line in lines[: node.lineno])


def _outline(reader: Reader, node: ast.FunctionDef, name: str) -> PrimFunc:
    """A kernel with no body, and as much of the signature and the attributes as can be read."""
    (decorator,) = (each for each in node.decorator_list if called_name(each) == "prim_func")
    options = {x.arg: reader.evaluate(x.value) for x in getattr(decorator, "keywords", ())}
    arguments = plain_parameters(node, "a kernel")
    try:
        reader.draft.begin_kernel(is_private=True)
        read_signature(reader, node)
        kernel = reader.draft.finish_kernel()
    except WorkbenchError:  # a handle takes any argument
        reader.draft.open_kernel = None
        kernel = PrimFunc(tuple(Symbol(each.arg, "handle") for each in arguments), ())
    attrs = Attrs({} if options.get("private") else {"global_symbol": name})
    for statement in list(node.body):
        match statement:
            case ast.Expr(ast.Call(func=ast.Attribute(attr="func_name"))):
                node.body.remove(statement)
            case ast.Expr(ast.Call(func=ast.Attribute(attr="func_attr"), args=[entries])):
                with suppress(WorkbenchError):
                    attrs = attrs.updated(frames.function_attrs(reader.evaluate(entries)))
                    node.body.remove(statement)
    if options.get("persistent"):
        attrs = attrs.updated({"tirx.persistent_kernel": True})
    has_blocks = any(called_name(each) in ("block", "sblock") for each in ast.walk(node))
    return replace(kernel, attrs=attrs, s_tir=bool(options.get("s_tir")) or has_blocks)


class _SelfContained(ast.NodeTransformer):
    """Replaces what only the text around could explain: constants, and its names for `T` and the module."""

    def __init__(self, reader: Reader, node: ast.FunctionDef) -> None:
        self._evaluate, self._outer = reader.evaluate, _free_names(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        meaning: Any = self._evaluate.names.get(node.id) if node.id in self._outer else None
        if isinstance(meaning, int | float | str):
            return ast.copy_location(ast.Constant(meaning), node)
        if meaning is tir or (isinstance(meaning, Members) and node.id != "tvm"):
            node.id = "T" if meaning is tir else "Module"
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(value=ast.Subscript(value=ast.Name(id="metadata"))):
                if isinstance(value := self._evaluate(node), str | MissingConstant):
                    return ast.copy_location(ast.Constant(value if isinstance(value, str) else " ... "), node)
        return self.generic_visit(node)


def _parts(node: ast.FunctionDef) -> Iterator[ast.AST]:
    for root in (node.args, *([node.returns] if node.returns else []), *node.body):
        yield from ast.walk(root)


def _free_names(node: ast.FunctionDef) -> set[str]:
    parts = list(_parts(node))
    names = [each for each in parts if isinstance(each, ast.Name)]
    bound = {each.id for each in names if not isinstance(each.ctx, ast.Load)}
    return {each.id for each in names} - bound - {each.arg for each in parts if isinstance(each, ast.arg)}


def _first_fault(node: ast.FunctionDef, sizes: Collection[str]) -> ast.AST | None:
    """The first part of a kernel that is not TVMScript, whatever its release."""
    # A size that is quoted in the signature is defined there.
    texts = (each.value for each in ast.walk(node.args) if isinstance(each, ast.Constant))
    quoted = [each for each in texts if isinstance(each, str)]
    undefined = _free_names(node).difference(_GLOBALS, sizes, quoted)
    for part in _parts(node):
        match part:
            case ast.stmt() if not isinstance(part, _STATEMENTS):
                return part
            case ast.Name(id=name) if name in undefined or name.startswith("__"):
                return part
            case ast.Attribute() if not _is_safe_member(part):
                return part
            case ast.Call(func=func) if (
                not isinstance(func, ast.Attribute) and ast.unparse(func) not in _GLOBALS
            ):
                return func
            case _ if isinstance(part, _FOREIGN):
                return part
    return (
        node.args
        if any("(" in text.replace("T.int64(", "").replace("T.int32(", "") for text in quoted)
        else None
    )


def _is_member_of(node: ast.AST, owner: str) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == owner


def _is_safe_member(node: ast.Attribute) -> bool:
    if _is_member_of(node, "Module") or _is_member_of(node, "Axis"):
        return not node.attr.startswith("__")
    if _is_member_of(node, "I") and node.attr.endswith("Type"):
        return True
    root, _, path = ast.unparse(node).partition(".")
    if root != "T" or not all(map(str.isidentifier, path.split("."))):
        return node.attr in _MEMBERS
    group, _, member = path.partition(".")
    if group not in tir.__all__ and likely_meant(group, tir.__all__):
        return False
    is_in_group = (group == "axis" or group in NOT_INTRINSICS) and is_intrinsic_name(member)
    return is_in_group or is_intrinsic_name(path)
