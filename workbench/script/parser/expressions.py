"""The value of an expression in TVMScript.

This is a small interpreter, not `eval`. Text can reach only the public names of `I`, `R` and `T` and
what it has defined itself. The user's own decorated code is `trusted`, and may also use the Python
objects around it.
"""

import ast
import inspect
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, reduce
from types import ModuleType
from typing import Any, TypeVar

from workbench import limits
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Expr, GlobalVar, PrimValue, Tuple, Var
from workbench.ir.intrinsics import may_be_intrinsic
from workbench.ir.kernel import Buffer, Load
from workbench.ir.kernel_exprs import GlobalCall, Pointer, PointerType
from workbench.ops import Operator
from workbench.ops.parameters import Types
from workbench.script import relax, tir
from workbench.script.intrinsics import IntrinsicGroup, MissingName, find, intrinsic
from workbench.script.kernel_buffers import argument, view
from workbench.script.kernel_frames import Axes
from workbench.script.namespace import Namespace, operators
from workbench.script.outline import UnreadAnnotation
from workbench.script.parser.repetition import Repetition
from workbench.script.scalars import ScalarType
from workbench.script.source import Source
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, as_prim, combine
from workbench.symbolic.branching import call_as_user, in_kernel
from workbench.symbolic.expr import ConstantOverflow

_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Invert: operator.invert,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_TENSOR_OPERATORS: Mapping[type, str] = {ast.Eq: "equal", ast.NotEq: "not_equal"}
_UNFOLDED = (
    *("Add", "Sub", "Mul", "Div", "FloorDiv", "FloorMod", "Cast"),
    *("truncmod", "min", "max", "shift_left", "shift_right", "bitwise_and", "bitwise_or", "bitwise_xor"),
)
_TAKE_SIZES = (relax.Tensor, relax.DTensor, relax.Shape, relax.shape, relax.Prim)
_READABLE: Mapping[str, tuple[type, ...]] = {
    "astype": (Expr, PrimExpr),
    **dict.fromkeys(("shape", "strides", "data", "access_ptr"), (Buffer,)),
    "dtype": (Buffer, PrimExpr),
}
_TAKE_REGIONS = frozenset(map(id, (tir.reads, tir.writes, tir.match_buffer, tir.meta_var)))
_NAME = re.compile(r"(?<![\w.\"'])[A-Za-z_]\w*+(?!=[^=])")
"""Finds every name in an expression, and few other words."""
_UNDEFINED = object()


class UndefinedName(WorkbenchError):
    """Text uses a name where nothing defines it."""


class Members:
    """Something in the text whose attributes are looked up by a function, such as `cls` or `tvm.ir`."""

    def __init__(self, lookup: Callable[[str], Any]) -> None:
        self.lookup = lookup


def _kernel_part(owner: Any, name: str) -> Any:
    """The attributes that TVM's nodes have, and ours hold in another form."""
    match owner, name:
        case Buffer(), "elem_offset":
            return Imm(0, owner.index_dtype) if owner.elem_offset is None else owner.elem_offset
        case Buffer(), "view":
            return partial(view, owner)
        case Load(), "source":
            return owner.buffer
        case Pointer(), "ty":
            return PointerType(owner.element, owner.scope)
        case Symbol(dtype="handle"), "ty":
            return PointerType()
    return None


class Evaluator:
    def __init__(self, source: Source, names: Mapping[str, Any], trusted: bool) -> None:
        self.source, self.trusted = source, trusted
        self.names: ChainMap[str, Any] = ChainMap({}, names)  # type: ignore[arg-type]
        self.scalars: dict[Var, PrimExpr] = {}
        """Variables that are bound to a scalar, which sizes and arithmetic then use."""
        self._repetition = Repetition()
        self._in_lambda = False
        self._wants_regions = False
        """Whether `A[0:4]` is a region here. Elsewhere it is a vector."""
        self._annotations: dict[str, tuple[Any, list[tuple[str, Any]]]] = {}
        """By its text, an annotation's value and what its names meant then."""

    def __call__(self, node: ast.expr, *, is_indexed: bool = False) -> Any:
        try:
            if isinstance(node, ast.Name):
                value = self._name(node.id)
            elif isinstance(node, ast.Constant):
                value = node.value
            else:
                value = self._value(node)
            if self.trusted:
                return value
            if isinstance(value, int):
                limits.INTEGER_BITS.check(value.bit_length())
            elif (
                isinstance(node, (ast.Name, ast.Subscript))
                and not is_indexed
                and not isinstance(value, (Var, ModuleType))
            ):
                self._repetition.count(value)
            return value
        except WorkbenchError as error:
            raise error.at(self.source.location(node)) from error.__cause__
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            # The functions of `R` are plain Python, and complain of a wrong argument in Python's way.
            raise WorkbenchError(f"{type(error).__name__}: {error}", self.source.location(node)) from None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Names that are defined inside are forgotten after."""
        outer, self.names = self.names, self.names.new_child()
        try:
            yield
        finally:
            self.names = outer

    def count_repeat(self, node: ast.AST) -> None:
        """Note that `node` is read once more, as a macro is at each call."""
        if not self.trusted:
            self._repetition.count(list(ast.walk(node)))

    def annotation(self, node: ast.expr) -> Any:
        """As `self(node)`. Printed text repeats a few annotations on every line, so each is read once."""
        text = None if self.trusted else self.source.text_of(node)
        if text is None:
            return self(node)
        if text in self._annotations:
            value, meanings = self._annotations[text]
            for name, meant in meanings:
                if self._meaning(name) is not meant:
                    break
            else:
                return value
        value, names = self(node), set(_NAME.findall(text))
        self._annotations[text] = value, [(name, self._meaning(name)) for name in names]
        return value

    def is_defined(self, name: str) -> bool:
        return self._meaning(name) is not _UNDEFINED

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Call():
                return self._call(node)
            case ast.Attribute():
                return self._attribute(self(node.value), node.attr)
            case ast.Tuple():
                return tuple(self._items(node.elts))
            case ast.List():
                return self._items(node.elts)
            case UnreadAnnotation():
                return self(node.tree())
            case ast.Dict() if all(node.keys):
                return {
                    self(key): self(value) for key, value in zip(node.keys, node.values, strict=True) if key
                }
            case ast.Subscript():
                return self._subscript(self(node.value, is_indexed=True), self(node.slice))
            case ast.Slice():
                return slice(*(part and self(part) for part in (node.lower, node.upper, node.step)))
            case ast.UnaryOp(op=ast.Not()):
                value = self._scalar(self(node.operand))
                return (
                    Apply("not", (value,), "bool") if isinstance(value, PrimExpr) else not self._plain(value)
                )
            case ast.UnaryOp():
                return self._arithmetic(node.op, self(node.operand))
            case ast.BinOp():
                return self._binary(node, self(node.left), self(node.right))
            case ast.Compare():
                values = [self(node.left), *map(self, node.comparators)]
                return self._logical(
                    "and", [self._arithmetic(op, *values[i : i + 2]) for i, op in enumerate(node.ops)]
                )
            case ast.BoolOp():
                return self._logical(
                    "and" if isinstance(node.op, ast.And) else "or", self._items(node.values)
                )
            case ast.IfExp():
                condition = self._scalar(self(node.test))
                if isinstance(condition, PrimExpr):
                    return tir.if_then_else(condition, *self._scalar([self(node.body), self(node.orelse)]))
                if isinstance(condition, Expr):
                    raise UnsupportedError("to branch on a Relax value, write an `if` statement")
                return self(node.body if condition else node.orelse)
            case ast.Lambda():
                return self._lambda(node)
            case ast.ListComp(generators=[ast.comprehension(target=ast.Name(id=name), ifs=[]) as loop]) if (
                self.trusted
            ):
                return [self._within({name: item}, node.elt) for item in self(loop.iter)]
        raise UnsupportedError(f"TVMScript has no {type(node).__name__} expressions")

    def _name(self, name: str) -> Any:
        if (value := self._meaning(name)) is _UNDEFINED:
            hint = " The text was printed without its constants: use script(show_meta=True)." * (
                name == "metadata"
            )
            raise UndefinedName(f"`{name}` is not defined.{hint}")
        return Symbol.named(value.__name__) if isinstance(value, TypeVar) else value

    def _meaning(self, name: str) -> Any:
        for scope in self.names.maps:  # the chain's own lookup raises and catches in each scope
            if name in scope:
                return scope[name]
        return _UNDEFINED

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(variable := self._meaning(node.id), Var):
                items.append(variable)
            elif isinstance(node, ast.Starred) and self.trusted:
                items += self(node.value)
            else:
                items.append(self(node))
        return items

    def _attribute(self, owner: Any, name: str) -> Any:
        group = operators if owner is relax else owner
        if isinstance(group, Namespace) and name in vars(group) and not name.startswith("_"):
            return getattr(owner, name)
        if isinstance(owner, Members):
            return owner.lookup(name)
        if (part := _kernel_part(owner, name)) is not None:
            return part
        if isinstance(owner, ModuleType) and not self.trusted:
            # Only what a namespace exports: its other globals are the modules that it imported.
            if (owner is relax and name not in vars(relax)) or name in owner.__all__:
                return getattr(owner, name)
            if owner is tir:
                return find(name, tir.__all__)
            raise UnsupportedError(f"`{name}` is missing from {owner.__name__}")
        is_exported = isinstance(owner, Namespace | Axes) and not name.startswith("_")
        is_exported |= isinstance(owner, IntrinsicGroup) and name not in dir(owner)
        if self.trusted or is_exported or isinstance(owner, _READABLE.get(name, ())):
            return getattr(owner, name)
        raise WorkbenchError(f"TVMScript text cannot read the attribute `{name}` here")

    def _call(self, node: ast.Call) -> Any:
        callee = self._callee(node.func)
        outer, self._wants_regions = (
            self._wants_regions,
            isinstance(node.func, ast.Name) or id(callee) in _TAKE_REGIONS,
        )
        try:
            args = self._items(node.args)
        finally:
            self._wants_regions = outer
        keywords = {}
        for keyword in node.keywords:
            if name := keyword.arg:
                keywords[name] = (
                    self.annotation(keyword.value) if name in Types.spellings else self(keyword.value)
                )
        if len(keywords) != len(node.keywords):
            raise UnsupportedError("TVMScript has no `**` arguments")
        if self.scalars and (
            callee in _TAKE_SIZES or isinstance(callee, ScalarType) or callee in vars(tir).values()
        ):
            args = self._scalar(args)
        if isinstance(callee, GlobalVar) and in_kernel.get():
            result = getattr(callee.struct_info, "ret", None)
            return GlobalCall(callee.name, tuple(map(argument, args)), getattr(result, "dtype", "void"))
        return call_as_user(callee, *args, **keywords)

    def _callee(self, node: ast.expr) -> Any:
        """Text may come from a TVM with more intrinsics than are known here, so such a call is kept."""
        if isinstance(found := self._built_in_operator(node), Operator):
            return found
        try:
            return self(node)
        except MissingName:
            is_of_t = isinstance(node, ast.Attribute) and self(node.value) is tir
            if (
                isinstance(node, ast.Attribute)
                and is_of_t
                and in_kernel.get()
                and not self.trusted
                and may_be_intrinsic(node.attr)
            ):
                return intrinsic(node.attr)
            raise

    def _built_in_operator(self, node: ast.expr) -> Any:
        """The short way to `R.add` or `R.nn.relu`. None for anything else, and before its first use."""
        if isinstance(node, ast.Name):
            return operators if self._meaning(node.id) is relax else None
        if isinstance(node, ast.Attribute) and isinstance(
            group := self._built_in_operator(node.value), Namespace
        ):
            return None if node.attr.startswith("_") else vars(group).get(node.attr)
        return None

    def _subscript(self, owner: Any, index: Any) -> Any:
        if (
            isinstance(owner, tuple)
            and isinstance(index, int)
            and all(isinstance(item, Expr) for item in owner)
        ):
            owner = Tuple(owner)
        if isinstance(owner, Buffer) and not self._wants_regions:
            *leading, last = index if isinstance(index, tuple | list) and index else [index]
            if isinstance(last, slice) and not any(isinstance(part, slice) for part in leading):
                return owner.vload(index)
        return call_as_user(operator.getitem, owner, index)

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._scalar(item) for item in value]
        if isinstance(value, PrimValue):
            return value.value
        return self.scalars.get(value, value) if isinstance(value, Var) else value

    def _plain(self, value: Any) -> Any:
        """Refuse the operands with which a few characters of text could fill the memory."""
        if self.trusted or isinstance(value, PrimExpr | Expr | float | int):
            return value
        raise WorkbenchError(
            f"arithmetic in TVMScript is on tensors and scalars, not on this {type(value).__name__}"
        )

    def _binary(self, node: ast.BinOp, left: Any, right: Any) -> Any:
        try:
            return self._arithmetic(node.op, left, right)
        except ConstantOverflow:
            # TVM prints constants that a pass left unfolded as `T.Add(1, 2) * 3`, and lets them wrap.
            if any(isinstance(x, ast.Attribute) and x.attr in _UNFOLDED for x in ast.walk(node)):
                return _OPERATORS[type(node.op)](*self._scalar([left, right]))  # not as the user
            raise

    def _arithmetic(self, op: ast.AST, *operands: Any) -> Any:
        values = [
            self._plain(self._scalar(value) if isinstance(value, Expr) else value) for value in operands
        ]
        if type(op) not in _OPERATORS:
            raise UnsupportedError(f"TVMScript has no {type(op).__name__} operator")
        if type(op) in _TENSOR_OPERATORS and any(isinstance(value, Expr) for value in values):
            return getattr(relax, _TENSOR_OPERATORS[type(op)])(*values)
        if isinstance(op, ast.Pow | ast.LShift) and all(isinstance(value, int) for value in values):
            limits.INTEGER_BITS.check(values[1])  # before Python sets out to compute it
        if isinstance(op, ast.cmpop) and isinstance(values[1], PrimExpr):
            values[0] = as_prim(*values)  # Python would turn `0 <= i` into `i >= 0`
        return call_as_user(_OPERATORS[type(op)], *values)

    def _logical(self, op: str, operands: list[Any]) -> Any:
        if len(operands) == 1:
            return operands[0]
        values = self._scalar(operands)
        if not any(isinstance(value, PrimExpr | Expr) for value in values):
            return next((value for value in operands if bool(value) == (op == "or")), operands[-1])
        return reduce(lambda left, right: combine(op, left, right), map(as_prim, values))

    def _lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        parameters = [
            inspect.Parameter(arg.arg, inspect.Parameter.POSITIONAL_OR_KEYWORD) for arg in node.args.args
        ]
        signature = inspect.Signature(parameters)

        def function(*args: Any) -> Any:
            if self._in_lambda and not self.trusted:  # a few that each call the next twice would never end
                raise UnsupportedError("in TVMScript text, a lambda cannot call a lambda")
            outer, self._in_lambda = self._in_lambda, True
            try:
                return self._within(signature.bind(*args).arguments, node.body)
            finally:
                self._in_lambda = outer

        function.__signature__ = signature  # type: ignore[attr-defined]
        return function

    def _within(self, names: dict[str, Any], node: ast.expr) -> Any:
        with self.scope():
            self.names.update(names)
            return self(node)
