"""Operator fusion: gathering neighbouring calls of kernels into primitive functions."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from workbench.analysis import impure_call, subexpressions, typed_values, uses
from workbench.analysis.aliasing import overwritten_operands
from workbench.analysis.kernel_calls import operand_type
from workbench.analysis.liveness import Liveness
from workbench.analysis.usage import callees, leaf_operands, scopes
from workbench.builder import Rewriter
from workbench.builder.function import FunctionBuilder, Header
from workbench.builder.substitution import Substitution
from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    Binding,
    Call,
    Constant,
    DataflowBlock,
    DTensorStructInfo,
    Expr,
    Function,
    If,
    IRModule,
    MatchCast,
    PrimStructInfo,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    TupleGetItem,
    Var,
    leaves,
)
from workbench.ir.relations import defined_symbols, mentioned
from workbench.ir.struct_info import as_dims
from workbench.symbolic import Symbol
from workbench.transform.fusion.fusible import fusible_call
from workbench.transform.fusion.grouping import FusionNode, fusion_groups
from workbench.transform.fusion.op_patterns import OP_PATTERN, OpPattern
from workbench.transform.passes import Pass, PassContext

PRIMITIVE = "Primitive"
_MAX_DEPTH = "relax.FuseOps.max_depth"
_DEFAULT_MAX_DEPTH = 256


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Move each group of kernel calls that may fuse into a private function with the `Primitive` attribute.

    Kernels need the `op_pattern` of `AnnotateTIROpPattern`. Nothing fuses at level 0, and -1 stands for the
    context's level. The context's `relax.FuseOps.max_depth` is the most bindings that a group may have.
    """
    if not isinstance(fuse_opt_level, int):
        raise WorkbenchError("`fuse_opt_level` is an integer. To run the pass, write FuseOps()(mod).")

    def fuse(module: IRModule, context: PassContext) -> IRModule:
        max_size = context.config.get(_MAX_DEPTH, _DEFAULT_MAX_DEPTH)
        if not isinstance(max_size, int) or max_size < 1:
            raise WorkbenchError(f"`{_MAX_DEPTH}` must be a positive integer, not {max_size!r}")
        level = context.opt_level if fuse_opt_level == -1 else fuse_opt_level
        return _Outliner(module, max_size).rewrite_module() if level else module

    return Pass("FuseOps", fuse)


class _Outliner(Rewriter):
    def __init__(self, module: IRModule, max_size: int) -> None:
        super().__init__(module)
        self._max_size = max_size
        self._groups: dict[Binding, list[Binding]] = {}
        self._devices = lru_cache(64)(_devices)  # a tuple is read once, and not once for each field
        self._has_overwrites = any(map(overwritten_operands, subexpressions(module)))
        types = (leaf for value in typed_values(module) for leaf in leaves(value.struct_info))
        self._scalars = {leaf.value for leaf in types if isinstance(leaf, PrimStructInfo)}

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if any(key in function.attrs for key in (PRIMITIVE, "Composite", "Codegen")):
            return function
        return super().rewrite_function(function, bound_to)

    def prepare(self, function: Function) -> None:
        for scope in scopes(function):
            self._find_groups(scope)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        if (group := self._groups.get(binding)) is None:
            return binding.value
        if binding is not group[-1]:
            return None
        self.absorb(*group[:-1])
        return self._outlined(group)

    # Finding the groups

    def _find_groups(self, scope: SeqExpr) -> None:
        liveness = Liveness(scope.bindings, scope.body)
        outputs = {var for block in scope.blocks if isinstance(block, DataflowBlock) for var in block.outputs}
        for run in filter(None, self._runs(scope)):
            live_out = {b.var for b in run if b.var in outputs or liveness.is_live_after(b.var, run[-1])}
            for positions in fusion_groups(self._graph(run, live_out), self._max_size):
                group = _without_outer_fields([run[position] for position in positions])
                self._groups.update(dict.fromkeys(group, group) if len(group) > 1 else {})

    def _runs(self, scope: SeqExpr) -> Iterator[list[Binding]]:
        """The stretches within which a binding can be put off, because nothing changes what it reads."""
        for block in scope.blocks:
            run: list[Binding] = []
            for binding in block.bindings:
                if impure_call(value := binding.value) or self._may_overwrite(value):
                    yield from (run, [binding])
                    run = []
                else:
                    run.append(binding)
            yield run

    def _may_overwrite(self, value: Expr) -> bool:
        runs_other_code = isinstance(value, If) or (isinstance(value, Call) and isinstance(value.op, Expr))
        return bool(overwritten_operands(value)) or (runs_other_code and self._has_overwrites)

    def _graph(self, run: Sequence[Binding], live_out: set[Var]) -> list[FusionNode]:
        nodes: dict[Any, FusionNode] = {}
        devices: dict[Any, set[object]] = {}
        for position, binding in enumerate(run):
            operands = leaf_operands(binding.value)
            devices[binding.var] = own = self._devices(binding.var).union(*map(self._devices, operands))
            for used in uses(binding):
                if producer := nodes.get(used):
                    producer.consumers.add(position)
                    producer.escapes |= devices[used] != own
            pattern = self._pattern(binding) if len(own) <= 1 else OpPattern.OPAQUE
            nodes[binding.var] = FusionNode(pattern, escapes=binding.var in live_out)
        return list(nodes.values())

    def _pattern(self, binding: Binding) -> OpPattern:
        if isinstance(binding, MatchCast) or binding.var.struct_info != binding.value.struct_info:
            return OpPattern.OPAQUE  # it is also a check
        if isinstance(binding.value, TupleGetItem):
            return OpPattern.INJECTIVE
        call = fusible_call(self.original, binding.value)
        stated = call and call.kernel.attrs.get(OP_PATTERN)
        return next((pattern for pattern in OpPattern if stated == pattern.value), OpPattern.OPAQUE)

    # Making a function of one

    def _outlined(self, group: Sequence[Binding]) -> Call:
        header = Header(is_private=True, attrs=Attrs({PRIMITIVE: True}))
        builder = FunctionBuilder(self.module, header, strict=False)
        arguments = self._arguments(group)
        params = {arg: builder.add_param(name, operand_type(arg)) for arg, name in arguments.items()}
        builder.replacements.update((arg, param) for arg, param in params.items() if isinstance(arg, Var))
        constants = {arg: param for arg, param in params.items() if isinstance(arg, Constant)}
        builder.begin_dataflow()
        for binding in group:
            value = builder.normalize(
                Substitution(constants).expr(binding.value) if constants else binding.value
            )
            builder.replacements[binding.var] = var = Var(binding.var.name, binding.var.struct_info)
            builder.append(Binding(var, value, binding.origin))
        builder.end_dataflow()
        builder.set_result(group[-1].var)
        # Equal groups do not share a function, whose bindings could only have the origins of one of them.
        kernels = [name for binding in group for name in callees(binding)]
        name = self._function_names.take("_".join(["fused", *kernels]), "")
        self.module.functions[name] = builder.finish()
        return Call(self.module.global_var(name), tuple(arguments))

    def _arguments(self, group: Sequence[Binding]) -> dict[Expr, str]:
        """What the group needs from its caller, with a name for each."""
        own = {binding.var for binding in group}
        parts = [part for binding in group for part in leaf_operands(binding.value)]
        constants = dict.fromkeys(part for part in parts if isinstance(part, Constant))
        names = {constant: f"param_{index}" for index, constant in enumerate(constants)}
        arguments: dict[Expr, str] = {
            part: part.name if isinstance(part, Var) else names[part] for part in parts if part not in own
        }
        defined = {symbol for argument in arguments for symbol in defined_symbols(argument.struct_info)}
        needed: list[Any] = [name for argument in arguments for name in mentioned(argument.struct_info)]
        needed += [use for binding in group for use in uses(binding)]
        missing = [s for s in dict.fromkeys(needed) if isinstance(s, Symbol) and s not in defined]
        # A scalar may be negative or a float, and then cannot travel in a shape.
        arguments.update((PrimValue(symbol), symbol.name) for symbol in missing if symbol in self._scalars)
        if sizes := [symbol for symbol in missing if symbol not in self._scalars]:
            arguments[ShapeExpr(as_dims(sizes))] = "tir_vars"
        return arguments


def _devices(value: Expr) -> set[object]:
    """The vdevices and meshes that a variable or a constant is stated to be on."""
    return {
        leaf.device_mesh if isinstance(leaf, DTensorStructInfo) else getattr(leaf, "vdevice", None)
        for leaf in leaves(value.struct_info)
    } - {None}


def _without_outer_fields(group: Sequence[Binding]) -> list[Binding]:
    """The caller unpacks the tuples that the group does not make, so that it passes only tensors."""
    kept: dict[Expr, Binding] = {}
    for binding in group:
        if not isinstance(binding.value, TupleGetItem) or binding.value.tuple_value in kept:
            kept[binding.var] = binding
    return list(kept.values())
