"""Building a function body: normalising to A-normal form, inferring struct info, and checking scopes."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Protocol

from workbench import limits
from workbench.analysis import impure_call, uses
from workbench.builder.names import NameSupply
from workbench.builder.scope import Scope
from workbench.errors import WorkbenchError
from workbench.ir import (
    NO_ATTRS,
    BaseFunc,
    Binding,
    Call,
    Constant,
    Expr,
    GlobalInfo,
    GlobalVar,
    Handle,
    If,
    MatchCast,
    Op,
    Origin,
    PrimStructInfo,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    lacks_data,
    tensor_of,
)
from workbench.ir.relations import contradiction, defined_symbols, mentioned, relink, restrict
from workbench.ir.struct_info import is_plain_tensor
from workbench.ops import Operator
from workbench.symbolic import Symbol

COMPUTATIONS = (Call, TupleGetItem, If, BaseFunc)
"""The expressions that cannot be operands."""
_VARIABLES = (Var, Handle)


class ModuleScope(Protocol):
    """The part of a module that a function's builder looks things up in."""

    def global_var(self, name: str) -> GlobalVar: ...
    def name_of(self, function: BaseFunc) -> str | None: ...
    def global_info(self, info: GlobalInfo) -> GlobalInfo: ...


class BodyBuilder:
    """Builds the body of a function. A local function's builder shares what its `parent` can see.

    A `strict` builder refuses a dataflow variable after its block, as TVM does. Otherwise the variable
    becomes an output.
    """

    def __init__(self, module: ModuleScope, parent: "BodyBuilder | None", strict: bool) -> None:
        self.module, self.parent, self.strict = module, parent, strict
        self.origin = Origin()
        """Stamped on each new binding."""
        self.keeps_ill_formed = False
        """Whether to accept a misplaced side effect or an undefined size, as some of TVM's passes leave."""
        self.replacements: dict[Var, Expr] = parent.replacements if parent else {}
        """Applied to every operand: how a pass redirects the uses of a variable."""
        self.visible: dict[Var | Symbol, Binding | None] = parent.visible if parent else {}
        self._names: NameSupply = parent._names if parent else NameSupply()
        self._provisional: dict[Var, str] = parent._provisional if parent else {}
        self._dataflow_locals: set[Var] = parent._dataflow_locals if parent else set()
        self._bound_already: dict[Expr, Var] = {}
        self.scope = Scope(len(self.visible))
        """The innermost of the open scopes."""
        self._scopes = [self.scope]
        self._outer_depth: int = parent._depth if parent else 0
        limits.SCOPE_DEPTH.check(self._outer_depth)

    @property
    def top_scope(self) -> Scope:
        return self._scopes[0]

    @property
    def _depth(self) -> int:
        """How many scopes are open, with those of the enclosing functions."""
        return self._outer_depth + len(self._scopes)

    @property
    def allows_effects(self) -> bool:
        raise NotImplementedError

    # Bindings

    def emit(self, expr: Expr, name: str = "", annotation: StructInfo | None = None) -> Var:
        value = self.normalize(expr)
        struct_info = value.struct_info if annotation is None else self.annotate(value, annotation)
        return self.append(Binding(self.new_var(name, struct_info), value, self.origin))

    def match_cast(self, expr: Expr, struct_info: StructInfo, name: str = "") -> Var:
        value, struct_info = self.normalize(expr), self.link(struct_info)
        if reason := contradiction(struct_info, value.struct_info):
            raise WorkbenchError(
                f"R.match_cast can never succeed: {reason}\n{stated_and_found(value, struct_info)}"
            )
        new = set(defined_symbols(struct_info))
        self._require_visible(name for name in mentioned(struct_info) if name not in new)
        return self.append(MatchCast(self.new_var(name, struct_info), value, self.origin))

    def annotate(self, value: Expr, annotation: StructInfo | None) -> StructInfo:
        """The struct info of a variable for `value`: the annotation if there is one and it can be true."""
        inferred = value.struct_info
        if annotation is None or annotation == inferred:
            return inferred
        annotation = self.link(annotation)
        if (reason := contradiction(annotation, inferred)) and not lacks_data(value):
            raise WorkbenchError(
                f"the value does not fit its annotation: {reason}\n{stated_and_found(value, annotation)}"
            )
        self._require_visible(mentioned(annotation))
        return annotation

    def append(self, binding: Binding) -> Var:
        """Add a binding whose value is normalised."""
        in_dataflow = self.scope.dataflow_start is not None
        if in_dataflow and isinstance(binding.value, If):
            raise WorkbenchError("a dataflow block cannot hold an `if`")
        if not self.keeps_ill_formed and (call := impure_call(binding.value)):
            callee = (
                call.op
                if isinstance(call.op, Operator)
                else f"`{getattr(call.op, 'name', 'a packed function')}`"
            )
            if in_dataflow:
                raise WorkbenchError(f"{callee} has side effects, so it cannot be called in a dataflow block")
            if not self.allows_effects:
                raise WorkbenchError(f"{callee} has side effects, so this function needs `pure=False`")
        self.scope.entries.append((binding, in_dataflow))
        var = binding.var
        self._define(var, binding, defined_symbols(var.struct_info) if isinstance(binding, MatchCast) else ())
        return var

    def discard_last(self) -> None:
        binding, _ = self.scope.entries.pop()
        del self.visible[binding.var], self._provisional[binding.var]

    def declare(self, var: Var) -> None:
        """Make a local function's variable visible to its own body, before it is bound."""
        self.visible[var] = None

    def _define(self, var: Var, binding: Binding | None, symbols: Iterable[Symbol]) -> None:
        self.visible[var] = binding
        for symbol in symbols:
            self.visible.setdefault(symbol, binding)
        if var not in self._provisional:
            self._names.take(var.name)

    # Normal form

    def normalize(self, expr: Expr) -> Expr:
        """`expr` with atoms for operands, and the very same node if it had them already."""
        if isinstance(expr, Call):
            return self._call(expr)
        if isinstance(expr, _VARIABLES):
            return self._variable(expr)
        match expr:
            case Tuple():
                fields = self._atoms(expr.fields)
                return expr if fields is expr.fields else Tuple(fields)
            case TupleGetItem():
                packed = self.atom(expr.tuple_value)
                return expr if packed is expr.tuple_value else TupleGetItem(packed, expr.index)
            case GlobalVar():
                current = self.module.global_var(expr.name)
                is_current = type(expr) is GlobalVar and current.struct_info == expr.struct_info
                return expr if is_current else current
            case Constant():
                struct_info = self.link(expr.struct_info)
                return (
                    expr
                    if struct_info is expr.struct_info or struct_info == expr.struct_info
                    else expr.retyped(struct_info)
                )
            case ShapeExpr() | PrimValue():
                self._require_visible(uses(expr))
            case If():
                condition = self.condition(expr.cond)
                return expr if condition is expr.cond else If(condition, expr.true_branch, expr.false_branch)
        return expr

    def atom(self, expr: Expr) -> Expr:
        """`expr` as an operand. A computation is bound to a variable, once however often it is used."""
        if isinstance(expr, _VARIABLES):
            return self._variable(expr)
        if not isinstance(expr, COMPUTATIONS):
            return self.normalize(expr)
        if isinstance(expr, BaseFunc) and (name := self.module.name_of(expr)):
            return self.module.global_var(name)
        var = self._bound_already.get(expr)
        if var is None or var not in self.visible or var in self._dataflow_locals:
            var = self._bound_already[expr] = self.emit(expr)
        return var

    def _atoms(self, exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """The very same tuple if it holds atoms already."""
        atoms, is_same = [], True
        for expr in exprs:
            atom = self._variable(expr) if isinstance(expr, _VARIABLES) else self.atom(expr)
            atoms.append(atom)
            if atom is not expr:
                is_same = False
        return exprs if is_same else tuple(atoms)

    def condition(self, expr: Expr) -> Expr:
        condition = self.atom(expr)
        struct_info = tensor_of(condition.struct_info) or condition.struct_info
        if all(
            contradiction(kind, struct_info)
            for kind in (PrimStructInfo("bool"), TensorStructInfo((), "bool"))
        ):
            raise WorkbenchError(f"a condition must be one bool, not {condition.struct_info}")
        return condition

    def link(self, struct_info: StructInfo) -> StructInfo:
        """Look up the meshes, vdevices and shape variables that `struct_info` refers to."""
        if is_plain_tensor(struct_info):
            return struct_info

        def shape(variable: Var | Handle) -> Any:
            found = self._variable(variable)
            return found.values if isinstance(found, ShapeExpr) else found

        return relink(struct_info, shape, self.module.global_info)

    def _call(self, call: Call) -> Call:
        op, attrs, types = call.op, call.attrs, call.sinfo_args
        if not isinstance(op, Op):
            op = self.atom(op)
        args = self._atoms(call.args)
        if attrs is not NO_ATTRS:
            for key, value in attrs.items():
                if isinstance(value, GlobalInfo) and (info := self.module.global_info(value)) is not value:
                    attrs = attrs.updated({key: info})
        if types:
            types = tuple(map(self.link, types))
            self._require_visible(name for struct_info in types for name in mentioned(struct_info))
        if op is not call.op or args is not call.args or attrs is not call.attrs or types != call.sinfo_args:
            call = Call(op, args, attrs, types)
        return op.settle(call) if isinstance(op, Operator) else call

    def _variable(self, expr: Var | Handle) -> Expr:
        var = expr if isinstance(expr, Var) else expr.current()
        if var in self.replacements:
            return self.replacements[var]
        if var not in self.visible or var in self._dataflow_locals:
            self._require_visible((var,))
        if not isinstance(var.struct_info, PrimStructInfo):
            return var
        symbol = var.struct_info.value
        is_own_symbol = isinstance(symbol, Symbol) and symbol.name == var.name and self.visible[var] is None
        return PrimValue(symbol) if symbol is not None and is_own_symbol else var

    def _require_visible(self, names: Iterable[Any]) -> None:
        for name in names:
            if name in self._dataflow_locals:
                raise WorkbenchError(
                    f"`{name.name}` is local to its dataflow block. Pass it to R.output there."
                )
            if name in self.visible or (self.keeps_ill_formed and isinstance(name, Symbol)):
                continue
            if isinstance(name, Symbol):
                raise WorkbenchError(
                    f"nothing defines the size `{name}`: no parameter or R.match_cast has it"
                )
            raise WorkbenchError(
                f"`{name.name or 'this value'}` belongs to another function or branch, "
                "so this one cannot use it. Pass it in as a parameter."
            )

    # Dataflow blocks and branches

    def begin_dataflow(self) -> None:
        if self.scope.in_dataflow:
            raise WorkbenchError("dataflow blocks cannot be nested")
        self.scope.dataflow_start = len(self.scope.entries)

    def output(self, exprs: Iterable[Expr]) -> None:
        if not self.scope.in_dataflow:
            raise WorkbenchError("R.output belongs inside `with R.dataflow():`")
        own = set(self.scope.dataflow_vars())
        for var in map(self._holder, map(self.normalize, exprs)):
            if not isinstance(var, Var) or (self.strict and var not in own):
                raise WorkbenchError(
                    f"R.output takes variables of its own dataflow block, and `{var}` is not one"
                )
            self.scope.outputs.append(var)

    def _holder(self, atom: Expr) -> Expr:
        """A scalar variable that is a symbol is written as that symbol."""
        match atom:
            case PrimValue(value=Symbol() as symbol) if binding := self.visible.get(symbol):
                return binding.var if binding.symbol is symbol else atom
        return atom

    def end_dataflow(self) -> None:
        if self.strict:
            self._dataflow_locals |= set(self.scope.dataflow_vars()) - set(self.scope.outputs)
        self.scope.dataflow_start = None

    def begin_branch(self) -> None:
        limits.SCOPE_DEPTH.check(self._depth)
        self.scope = Scope(len(self.visible))
        self._scopes.append(self.scope)

    def end_branch(self, result: Expr) -> SeqExpr:
        result = self.atom(result)
        scope = self._scopes.pop()
        self.scope = self._scopes[-1]
        self._forget(scope.visible_before)
        return SeqExpr(scope.blocks(result), result, restrict(result.struct_info, self.visible))

    def _forget(self, count: int) -> None:
        while len(self.visible) > count:
            self.visible.popitem()

    # Variables that no finished function holds yet

    def new_var(self, name: str, struct_info: StructInfo) -> Var:
        """A variable whose name is only a hint until `settle_names`."""
        var = Var(name, struct_info)
        self._provisional[var] = "gv" if self.scope.dataflow_start is None else "lv"
        return var

    def rename(self, var: Var, name: str) -> bool:
        """Name a variable if no finished function holds it yet, which is why it may still change."""
        if is_provisional := var in self._provisional:
            object.__setattr__(var, "name", name)
        return is_provisional

    def retype(self, var: Var, annotation: StructInfo) -> None:
        """Annotate the variable that was bound last, and so has no uses yet."""
        object.__setattr__(var, "struct_info", self.annotate(var, annotation))

    def settle_names(self) -> None:
        """Make the names unique. Parameters choose first, and unnamed values last."""
        visible, provisional = self.visible, self._provisional
        turns: list[list[Var]] = [[], [], [], []]
        for var in provisional:
            is_param = var in visible and visible[var] is None
            turns[2 * (not is_param) + (not var.name)].append(var)
        for var in chain.from_iterable(turns):
            name = self._names.take(var.name) if var.name else self._names.take(provisional[var], "")
            object.__setattr__(var, "name", name)
        self._provisional.clear()


def stated_and_found(value: Expr, stated: StructInfo) -> str:
    return f"  stated: {stated}\n  found:  {value.struct_info}"
