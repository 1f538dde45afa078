"""The function builder. Frames, the parser and passes all make functions through it.

Its state only grows, so `mark` and `rewind` cost no more than what they undo.
"""

import copy
from collections.abc import Iterable, Sized
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

from workbench.analysis import FORCE_PURE
from workbench.builder.body import BodyBuilder, ModuleScope, stated_and_found
from workbench.errors import WorkbenchError
from workbench.ir import (
    NO_ATTRS,
    OBJECT,
    UNFINISHED,
    Attrs,
    Expr,
    FuncStructInfo,
    Function,
    PrimStructInfo,
    SeqExpr,
    StructInfo,
    Tuple,
    Var,
)
from workbench.ir.relations import contradiction, defined_symbols, implies, mentioned, restrict
from workbench.symbolic import Symbol

_NO_RESULT = "it returns nothing yet. Add R.func_ret_value(...), or run ws.upto(value)"


@dataclass(frozen=True, slots=True)
class Header:
    """All of a function but its parameters and bindings."""

    name: str | None = None
    is_pure: bool = True
    is_private: bool = False
    attrs: Attrs = NO_ATTRS
    ret_struct_info: StructInfo | None = None
    result: Expr | None = None


class FunctionMark(NamedTuple):
    header: Header
    params: int
    entries: int
    outputs: int
    visible: int
    names: int
    defined: int
    forward_refs: int


class FunctionBuilder(BodyBuilder):
    def __init__(
        self, module: ModuleScope, header: Header, parent: BodyBuilder | None = None, *, strict: bool = True
    ) -> None:
        super().__init__(module, parent, strict)
        self.header = header
        self.params: list[Var] = []
        self.rank = (0, 0)
        """Parameters are in the order of the rank that they were added under."""
        self._ranks: list[tuple[int, int]] = []
        # Kept as parameters come, because a workspace checks the signature after each of its blocks.
        self._defined: dict[Any, None] = {}
        """The parameters, and the symbols that they define."""
        self._forward_refs: dict[Any, None] = {}
        """The symbols that a parameter mentioned before any parameter had defined them."""

    @property
    def allows_effects(self) -> bool:
        return not self.header.is_pure or bool(self.header.attrs.get(FORCE_PURE))

    def update(self, **changes: Any) -> None:
        self.header = replace(self.header, **changes)

    def signature(self) -> FuncStructInfo:
        """The function's type, as far as it is known."""
        header = self.header
        result = header.ret_struct_info or OBJECT if header.result is None else self._returns(header.result)
        return FuncStructInfo([param.struct_info for param in self._ranked_params()], result, header.is_pure)

    def add_param(self, name: str, struct_info: StructInfo) -> Var:
        if not isinstance(name, str) or not name:
            raise WorkbenchError(f"a parameter's name is a string, not {name!r}")
        struct_info = self.link(struct_info)
        if isinstance(struct_info, PrimStructInfo) and struct_info.value is None:
            # As in TVM 0.27, a scalar parameter is itself a symbol.
            struct_info = PrimStructInfo(struct_info.dtype, Symbol.named(name, struct_info.dtype))
        return self.adopt_param(self.new_var(name, struct_info))

    def adopt_param(self, param: Var) -> Var:
        self.params.append(param)
        self._ranks[len(self.params) - 1 :] = [self.rank]
        symbols = list(defined_symbols(param.struct_info))
        self._defined.update(dict.fromkeys([param, *symbols]))
        undefined = (name for name in mentioned(param.struct_info) if name not in self._defined)
        self._forward_refs.update(dict.fromkeys(undefined))
        self._define(param, None, symbols)
        return param

    def has_param(self, var: Var) -> bool:
        return var in self._defined

    def set_result(self, expr: Expr) -> None:
        result = self.atom(expr)
        self._returns(result)
        self.update(result=result)

    def check_signature(self) -> None:
        """Raise unless the parameters define every size in the signature, and the result fits it."""
        names = [*self._forward_refs, *mentioned(self.header.ret_struct_info or OBJECT)]
        defined = self._in_signature(names)
        for name in names:
            if name not in defined:
                raise WorkbenchError(
                    f"the signature mentions `{name}`, but no parameter has it as a size of its own"
                )
        if self.header.result is not None:
            self._returns(self.header.result)

    def finish(self) -> Function:
        """The function so far. A top-level builder can carry on afterwards."""
        self.check_signature()
        header, attrs = self.header, self.header.attrs
        if header.name and not header.is_private and not self.parent and "global_symbol" not in attrs:
            attrs = attrs.updated({"global_symbol": header.name})
        result: Expr = Tuple(())
        returns = result.struct_info
        if header.result is None:
            attrs = attrs.updated({UNFINISHED: _NO_RESULT})
        else:
            result, returns = header.result, self._returns(header.result)
        scope = self._scopes[0]
        body = SeqExpr(scope.blocks(result), result, self._visible_to_callers(result))
        if self.parent:
            self._forget(scope.visible_before)
        else:
            self.settle_names()
        return Function(self._ranked_params(), body, returns, header.is_pure, attrs)

    def cut_at(self, results: list[Var]) -> Function:
        """The function that stops as soon as it has `results`, and returns them."""
        entries = self._scopes[0].entries
        end = max(
            (index + 1 for index, (binding, _) in enumerate(entries) if binding.var in results), default=0
        )
        cut = copy.copy(self)
        cut.update(result=results[0] if len(results) == 1 else Tuple(tuple(results)), ret_struct_info=None)
        cut.scope = replace(self._scopes[0], entries=entries[:end])
        cut._scopes = [cut.scope]
        return cut.finish()

    def _ranked_params(self) -> tuple[Var, ...]:
        ranked = sorted(zip(self._ranks, self.params, strict=False), key=lambda pair: pair[0])
        return tuple(param for _, param in ranked)

    def _returns(self, result: Expr) -> StructInfo:
        """As in TVM, the declared struct info gives way to an inferred one that says more."""
        declared, inferred = self.header.ret_struct_info, self._visible_to_callers(result)
        if declared is None or implies(inferred, declared):
            return inferred
        if reason := contradiction(declared, result.struct_info):
            raise WorkbenchError(
                f"the result is not what the signature says: {reason}\n{stated_and_found(result, declared)}"
            )
        return declared

    def _visible_to_callers(self, result: Expr) -> StructInfo:
        """What callers can know of the result. As in TVM, a shape that is a variable is not part of it."""
        symbols = [name for name in mentioned(result.struct_info) if isinstance(name, Symbol)]
        return restrict(result.struct_info, self._in_signature(symbols))

    def _in_signature(self, names: Iterable[Any]) -> set[Any]:
        """Those of `names` that the parameters or an enclosing function define."""
        own = self._defined
        if self.parent is None:
            return {name for name in names if name in own}
        # Reading from the end keeps the cost to this function's size, however large the enclosing one is.
        count = max(len(self.visible) - self._scopes[0].visible_before, 0)
        inner = set(islice(reversed(self.visible), count))
        return {name for name in names if name in own or (name in self.visible and name not in inner)}

    def mark(self) -> FunctionMark:
        scope = self._scopes[0]
        grown: tuple[Sized, ...] = self.params, scope.entries, scope.outputs, self.visible, self._names
        return FunctionMark(self.header, *map(len, (*grown, self._defined, self._forward_refs)))

    def rewind(self, mark: FunctionMark) -> None:
        self.scope = scope = self._scopes[0]
        del self._scopes[1:], self.params[mark.params :]
        del scope.entries[mark.entries :], scope.outputs[mark.outputs :]
        self.header, scope.dataflow_start = mark.header, None
        self._forget(mark.visible)
        self._names.rewind(mark.names)
        for grown, length in (self._defined, mark.defined), (self._forward_refs, mark.forward_refs):
            while len(grown) > length:
                grown.popitem()
        self._provisional.clear()
        self._bound_already = {expr: var for expr, var in self._bound_already.items() if var in self.visible}
