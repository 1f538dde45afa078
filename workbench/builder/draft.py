"""The state that frames act on: a module, the functions that are open in it, and their open `if`s."""

from dataclasses import dataclass, field
from typing import cast

from workbench.builder.body import COMPUTATIONS
from workbench.builder.function import FunctionBuilder, Header
from workbench.builder.kernel import KernelBuilder
from workbench.builder.module import ModuleBuilder
from workbench.builder.scope import Scope
from workbench.errors import WorkbenchError
from workbench.ir import (
    BaseFunc,
    Call,
    Expr,
    If,
    IRModule,
    MatchCast,
    Origin,
    PrimFunc,
    SeqExpr,
    StructInfo,
    TupleGetItem,
    Var,
)


@dataclass(slots=True)
class _OpenIf:
    condition: Expr
    branches: list[SeqExpr] = field(default_factory=list)


class Draft:
    def __init__(self, module: ModuleBuilder | None = None) -> None:
        self.open_module = module
        self.open_functions: list[FunctionBuilder] = []
        self.open_kernel: KernelBuilder | None = None
        self.product: IRModule | BaseFunc | None = None
        """What the outermost frame made, once it has closed."""
        self.origin = Origin()
        self.rank = (0, 0)
        """The sort key of the parameters that are added now."""
        self._open_ifs: list[_OpenIf] = []
        self._unclaimed: dict[Expr, tuple[Scope, bool]] = {}

    @property
    def module(self) -> ModuleBuilder:
        if self.open_module is None:
            raise WorkbenchError(
                "this needs a module frame: `with I.ir_module():`, or `with ws:` for a workspace"
            )
        return self.open_module

    @property
    def function(self) -> FunctionBuilder:
        if not self.open_functions:
            raise WorkbenchError(
                'this needs a function frame: `with R.function():`, or `with ws.function("main"):`'
            )
        builder = self.open_functions[-1]
        builder.origin = self.origin
        return builder

    @property
    def kernel(self) -> KernelBuilder:
        if self.open_kernel is None:
            raise WorkbenchError("this needs a kernel frame: `with T.prim_func():`")
        self.open_kernel.location = self.origin.location
        return self.open_kernel

    def close_frames(self) -> None:
        self.open_kernel = None
        self.open_functions.clear()
        self._open_ifs.clear()
        self._unclaimed.clear()

    def begin_module(self) -> None:
        if self.open_module is not None or self.open_functions:
            raise WorkbenchError("a module frame cannot be opened inside another frame")
        self.open_module = ModuleBuilder()

    def end_module(self) -> None:
        module, self.open_module = self.module, None
        self.product = module.finish()

    def begin_function(self, header: Header) -> None:
        parent = self.open_functions[-1] if self.open_functions else None
        self.open_functions.append(FunctionBuilder(self.open_module or ModuleBuilder(), header, parent))

    def end_function(self) -> Var | None:
        """A local function is bound in its parent, and its variable is returned."""
        builder = self.open_functions.pop()
        name = builder.header.name
        if builder.header.result is None:
            raise WorkbenchError("the function returns nothing. End it with R.func_ret_value(...).")
        if self.open_functions:
            return self.function.emit(builder.finish(), name or "")
        if self.open_module is None:
            self.product = builder.finish()
        elif name is None:
            raise WorkbenchError('a function in a module needs a name. Give it one with R.func_name("main").')
        else:
            self.open_module.add(name, builder.finish())
        return None

    def begin_kernel(self, is_private: bool) -> None:
        if self.open_kernel or self.open_functions:
            raise WorkbenchError("a kernel cannot be defined inside another function")
        self.open_kernel = KernelBuilder(is_private)

    def finish_kernel(self) -> PrimFunc:
        builder, self.open_kernel = self.kernel, None
        return builder.finish()

    def end_kernel(self) -> None:
        name, kernel = self.kernel.name, self.finish_kernel()
        if self.open_module is None:
            self.product = kernel
        elif name is None:
            raise WorkbenchError('a kernel in a module needs a name. Give it one with T.func_name("add").')
        else:
            self.open_module.add(name, kernel)

    def resume_function(self, name: str, changes: dict[str, bool]) -> None:
        """Open a function of the module that stays unfinished between visits."""
        self.module.touch(name)
        builder = self.module.functions.get(name)
        if builder is None:
            builder = self.module.functions[name] = FunctionBuilder(self.module, Header(name), strict=False)
            self.module.declared.pop(name, None)
        if not isinstance(builder, FunctionBuilder):
            raise WorkbenchError(f"`{name}` was defined whole, so it cannot be carried on")
        builder.update(**changes)
        builder.rank = self.rank
        self.open_functions.append(builder)

    def suspend_function(self) -> None:
        self.open_functions.pop().check_signature()

    def rename(self, var: Var, name: str) -> None:
        if self.open_functions and self.open_functions[-1].rename(var, name):
            return
        for builder in (*self.open_functions, *(self.open_module.builders() if self.open_module else ())):
            builder.rename(var, name)

    def compute(self, expr: Expr) -> Var:
        """Bind a computation as soon as it is written."""
        builder = self.function
        var, scope = builder.emit(expr), builder.scope
        self._unclaimed[var] = scope, scope.dataflow_start is None
        return var

    def claim_latest(self) -> Var:
        """As `emit` with no annotation, for the variable that `compute` has just returned."""
        return cast(Var, self._unclaimed.popitem()[0])

    def emit(self, expr: Expr, annotation: StructInfo | None) -> Var:
        """`R.emit`. A computation that was bound as it was written is only claimed."""
        builder = self.function
        here = builder.scope, builder.scope.dataflow_start is None
        if isinstance(expr, (Call, TupleGetItem)):  # written outside any frame, so not bound yet
            expr = builder.atom(expr)
            self._unclaimed[expr] = here
        value = builder.normalize(expr)
        if self._unclaimed.pop(value, None) == here:
            assert isinstance(value, Var)
            is_last = builder.scope.entries[-1][0].var is value
            # In a branch the last binding is the result, so emitting an earlier value must bind it again.
            if annotation is None and (is_last or not self._open_ifs):
                return value
            if annotation is not None and is_last:
                builder.retype(value, annotation)
                return value
        return builder.emit(value, "", annotation)

    def begin_if(self, condition: Expr) -> None:
        self._open_ifs.append(_OpenIf(self.function.condition(condition)))

    def begin_branch(self, position: int) -> None:
        if not self._open_ifs or len(self._open_ifs[-1].branches) != position:
            raise WorkbenchError("`with R.If(...):` holds one `with R.Then():` and then one `with R.Else():`")
        self.function.begin_branch()

    def end_branch(self) -> None:
        """As in TVM, a branch's value is the last thing that it binds. A mere alias is not kept."""
        builder = self.function
        if not builder.scope.entries:
            raise WorkbenchError("a branch must end with a binding, which is its value")
        last, in_dataflow = builder.scope.entries[-1]
        is_alias = not (in_dataflow or isinstance(last, MatchCast) or isinstance(last.value, COMPUTATIONS))
        if is_alias:
            builder.discard_last()
        elif last.var.name:
            builder.rename(last.var, last.var.name + ("_else" if self._open_ifs[-1].branches else "_then"))
        self._open_ifs[-1].branches.append(builder.end_branch(last.value if is_alias else last.var))

    def end_if(self) -> Var:
        opened = self._open_ifs.pop()
        if len(opened.branches) != 2:
            raise WorkbenchError("`with R.If(...):` needs both `with R.Then():` and `with R.Else():`")
        return self.function.emit(If(opened.condition, *opened.branches))
