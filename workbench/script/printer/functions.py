"""The lines of a Relax function."""

from collections.abc import Collection

from workbench.analysis import nested_bindings, subexpressions
from workbench.ir import (
    VOID,
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    Expr,
    Function,
    GlobalVar,
    If,
    MatchCast,
    PrimStructInfo,
    SeqExpr,
    StructInfo,
    Var,
)
from workbench.ir.relations import defined_symbols
from workbench.ops.unknown import UnknownOperator
from workbench.script.overstated import OverstatedValues
from workbench.script.printer.listing import Line, Listing, Variable
from workbench.script.printer.spelling import ModuleSpelling, Spelling, quoted
from workbench.symbolic import Apply, Dim, Imm, ScalarSpelling, Symbol


class FunctionPrinter(Spelling):
    def __init__(self, module: ModuleSpelling, listing: Listing, name: str | None) -> None:
        super().__init__(module)
        self.lines, self.name = listing.lines, name
        self.variables = listing.variables.setdefault(name, {})
        self.type_variables: list[str] = []
        """The signature's symbols, which the text must declare before the function."""
        self.local_symbols: list[str] = []
        self._declared: set[Symbol] = set()
        self._calls_module = False
        self._statements: set[Binding] = set()
        self._overstated = OverstatedValues()
        self._annotations: dict[int, tuple[str, StructInfo]] = {}
        """By `id`, the text of a binding's struct info, and the object, so that the `id` stays its own."""

    def line(
        self, depth: int, text: str, binding: Binding | None = None, annotation: tuple[int, int] | None = None
    ) -> None:
        self.lines.append(Line(depth, text, self.name, binding, annotation))

    def top_level(self, function: Function, depth: int, reserved: Collection[str] = ()) -> None:
        """The body gives none of the `reserved` names to a value or a symbol of its own."""
        name, self._statements = self.name or "main", _statements(function)
        identifier = self.module.functions.of(name, name)
        self._header(function, identifier, depth, is_private=function.is_private)
        symbols = [symbol for symbol in self.names.assigned if isinstance(symbol, Symbol)]
        self.type_variables = [self.symbol(symbol) for symbol in symbols if symbol not in self._declared]
        self._declared.update(symbols)
        for taken in sorted(reserved):
            self.names.of(taken, taken)
        if identifier != name:
            self.line(depth + 1, f"R.func_name({quoted(name)})")
        preamble_at = len(self.lines)
        is_implied = function.attrs.get("global_symbol") == name
        self._body(function.without_attr("global_symbol") if is_implied else function, depth + 1)
        # Which symbols the body binds, and whether it calls its module, is known once it is written.
        local = [
            name for name in self.names.assigned if isinstance(name, Symbol) and name not in self._declared
        ]
        self.local_symbols = list(map(self.symbol, local))
        preamble = [f"{self.symbol(symbol)} = T.{symbol.dtype}()" for symbol in local]
        preamble += ["cls = Module"] * self._calls_module
        self.lines[preamble_at:preamble_at] = [Line(depth + 1, text, self.name) for text in preamble]

    def expr(self, expr: Expr) -> str:
        if isinstance(expr, Var):
            return self.names.of(expr, expr.name)
        self._calls_module |= isinstance(expr, GlobalVar)
        return super().expr(expr)

    def scalar(self, expr: Dim, tighter_than: int = 0) -> str:
        """TVM reads bare integers as int32 in arithmetic that has nothing else, as a pass may leave it."""
        if isinstance(expr, Apply) and expr.op == "select" and expr.dtype == "int64":
            # `T.Select` does not widen a bare integer to match its other side.
            test, *sides = expr.args
            written = (f"T.int64({x.value})" if isinstance(x, Imm) else self.scalar(x) for x in sides)
            return f"T.Select({self.scalar(test)}, {', '.join(written)})"
        if not isinstance(expr, Apply) or not all(isinstance(operand, Imm) for operand in expr.args):
            return super().scalar(expr, tighter_than)
        typed = ScalarSpelling()
        typed.bare_integer = "void"  # none is bare
        return typed.scalar(expr, tighter_than)

    def _header(
        self,
        function: Function,
        name: str,
        depth: int,
        binding: Binding | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        options = ["pure=False"] * (not function.is_pure) + ["private=True"] * is_private
        self.line(depth, f"@R.function({', '.join(options)})" if options else "@R.function")
        scalars = {param: symbol for param in function.params if (symbol := _own_symbol(param)) is not None}
        for param in function.params:
            identifier = self.expr(param)
            if param in scalars:
                self.names.assigned[scalars[param]] = identifier
                self._annotations.clear()  # they may have the symbol's earlier name
        self._declared.update(scalars.values())
        if binding is None or scalars:  # a local function's other symbols are declared before it
            stated_alone = {s for param in function.params for s in defined_symbols(param.struct_info)}
            self.bare_symbols = stated_alone - set(scalars.values())
        params = []
        for param in function.params:
            stated = f"T.{scalars[param].dtype}" if param in scalars else self.struct_info(param.struct_info)
            params.append(f"{self._define(param, stated, None)}: {stated}")
        signature = f"def {name}({', '.join(params)}) -> {self.struct_info(function.ret_struct_info)}:"
        self.lines.append(Line(depth, signature, self.name, binding, parameters=tuple(params)))
        self.bare_symbols = None

    def _body(self, function: Function, depth: int) -> None:
        if function.attrs:
            self.line(depth, f"R.func_attr({self.attribute(function.attrs)})")
        self.blocks(function.body.blocks, depth)
        self.line(depth, f"return {self.expr(function.body.body)}")

    def blocks(self, blocks: tuple[BindingBlock, ...], depth: int) -> None:
        for block in blocks:
            is_dataflow = isinstance(block, DataflowBlock)
            if is_dataflow:
                self.line(depth, "with R.dataflow():")
            for binding in block.bindings:
                self.binding(binding, depth + is_dataflow)
            if isinstance(block, DataflowBlock):
                outputs = [
                    self.expr(binding.var) for binding in block.bindings if binding.var in block.outputs
                ]
                self.line(depth + 1, f"R.output({', '.join(outputs)})")

    def binding(self, binding: Binding, depth: int) -> None:
        if binding in self._statements:
            self.line(depth, self.expr(binding.value), binding)
            return
        if (symbol := binding.symbol) is not None and symbol not in self.names.assigned:
            self._symbol_binding(binding, symbol, depth)
            return
        value, stated = binding.value, self._annotation(binding.var.struct_info)
        name = self._define(binding.var, stated, binding)
        if isinstance(value, Function):
            self._header(value, name, depth, binding)
            self._body(value, depth + 1)
        elif isinstance(value, If):
            self.line(depth, f"if {self.expr(value.cond)}:", binding)
            self._branch(value.true_branch, name, stated, depth + 1)
            self.line(depth, "else:")
            self._branch(value.false_branch, name, stated, depth + 1)
        elif isinstance(binding, MatchCast):
            self._assignment(depth, name, stated, f"R.match_cast({self.expr(value)}, {stated})", binding)
        elif value in self._overstated:
            self._overstated.variables.add(binding.var)
            self.line(depth, f"{name} = {self.expr(value)}", binding)
        else:
            self._assignment(depth, name, stated, self.expr(value), binding)

    def _annotation(self, struct_info: StructInfo) -> str:
        """Inference hands out the same few objects, so each is written once."""
        if (known := self._annotations.get(id(struct_info))) is None:
            known = self._annotations[id(struct_info)] = self.struct_info(struct_info), struct_info
        return known[0]

    def _symbol_binding(self, cast: Binding, symbol: Symbol, depth: int) -> None:
        """In TVM's text, every scalar variable is a symbol, so a cast that only says so is not written."""
        stated, value = f"T.{symbol.dtype}", self.expr(cast.value)
        name = self.names.assigned[symbol] = self._define(cast.var, stated, cast)
        self._declared.add(symbol)
        is_scalar = isinstance(cast.value.struct_info, PrimStructInfo)
        self._assignment(
            depth, name, stated, value if is_scalar else f"R.match_cast({value}, {stated})", cast
        )

    def _branch(self, branch: SeqExpr, name: str, stated: str, depth: int) -> None:
        self.blocks(branch.blocks, depth)
        self._assignment(depth, name, stated, self.expr(branch.body), None)

    def _assignment(self, depth: int, name: str, stated: str, value: str, binding: Binding | None) -> None:
        self.line(depth, f"{name}: {stated} = {value}", binding, (len(name), len(name) + len(stated) + 2))

    def _define(self, var: Var, stated: str, binding: Binding | None) -> str:
        name = self.expr(var)
        self.variables[name] = Variable(var, stated, binding)
        return name


def _statements(function: Function) -> set[Binding]:
    """The calls that are made only for their effect, which need no name."""
    calls = [b for b in nested_bindings(function) if type(b) is Binding and b.var.struct_info == VOID]
    calls = [b for b in calls if isinstance(b.value, Call) and _returns_nothing(b.value)]
    parts = list(subexpressions(function)) if calls else []
    blocks = (block for part in parts if isinstance(part, SeqExpr) for block in part.blocks)
    used = {*parts, *(var for block in blocks if isinstance(block, DataflowBlock) for var in block.outputs)}
    return {binding for binding in calls if binding.var not in used}


def _returns_nothing(call: Call) -> bool:
    """Only its variable, which is void, says what an unknown operator returns."""
    return call.struct_info == VOID or isinstance(call.op, UnknownOperator)


def _own_symbol(param: Var) -> Symbol | None:
    """The symbol that a parameter such as `stop: T.int64` is."""
    value = param.struct_info.value if isinstance(param.struct_info, PrimStructInfo) else None
    return value if isinstance(value, Symbol) and value.name == param.name else None
