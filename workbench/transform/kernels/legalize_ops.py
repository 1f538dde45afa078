"""Turning operators into calls of kernels, by the loop nests that they declare."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from workbench.builder import Rewriter
from workbench.builder.te_calls import call_te
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    IRModule,
    Op,
    PrimValue,
    ShapeExpr,
    Tuple,
    TupleStructInfo,
    leaves,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.te import Tensor
from workbench.ops.te.operands import KernelOperands, as_results, is_concrete, placeholder_for
from workbench.symbolic import same_size
from workbench.transform.passes import Pass

CustomRule: TypeAlias = Callable[[Any, Call], Expr]


def LegalizeOps(
    customize_legalize_map: Mapping[str, CustomRule] | None = None,
    skip_ops: Iterable[str] | None = None,
    enable_warning: bool = False,
) -> Pass:
    """Replace each operator that has a loop nest by an `R.call_tir` of a private kernel.

    A call stays as it is if a shape or a dtype is unknown, or if its rule declines; `enable_warning` reports
    those. `customize_legalize_map` maps a name such as "relax.add" to `rule(bb, call)`, which returns the
    replacement. `bb` has `call_te`, `emit_te`, `emit` and `normalize`.
    """
    custom = {_operator(name): rule for name, rule in (customize_legalize_map or {}).items()}
    skipped = frozenset(map(_operator, skip_ops or ()))
    return Pass(
        "LegalizeOps",
        lambda module, _: _OperatorLegalizer(module, custom, skipped, enable_warning).rewrite_module(),
    )


def _operator(name: str) -> Op:
    if (found := Op.registry.get(name.removeprefix("relax."))) is None:
        raise WorkbenchError(f'there is no operator {name!r}. Name one as in "relax.nn.relu".')
    return found


class _OperatorLegalizer(Rewriter):
    def __init__(
        self, module: IRModule, custom: Mapping[Op, CustomRule], skipped: frozenset[Op], warns: bool
    ) -> None:
        super().__init__(module)
        self._custom, self._skipped, self._warns = custom, skipped, warns
        self._by_signature: dict[object, Call] = {}
        """Layers repeat, so the kernel for tensors of the same types is only worked out once."""

    def rewrite_binding(self, binding: Binding) -> Expr:
        call = binding.value
        legal = self.legalized(call)
        if self._warns and legal is call and isinstance(call, Call) and self._is_expected(call.op):
            warnings.warn(f"LegalizeOps leaves {call.op} as it is, in `{binding.var.name}`", stacklevel=2)
        return legal

    def legalized(self, written: Expr, customizable: bool = True) -> Expr:
        """What computes `written`, or the very same node if there is nothing to put in its place."""
        if not isinstance(written, Call) or not isinstance(op := written.op, Operator) or op in self._skipped:
            return written
        rule = self._custom.get(op) if customizable else None
        if rule is None and op.loop_nest_rule is None:
            return written
        call = self.builder.normalize(written)
        assert isinstance(call, Call)
        if not all(is_concrete(each.struct_info) for each in (call, *call.args)):
            return written
        if rule is None:
            return written if (legal := self._shared_kernel_call(op, call)) is None else legal
        if not isinstance(replacement := rule(_BlockBuilder(self, op), call), Expr):
            raise WorkbenchError(f"the rule for {op} must return an expression, not {replacement!r}")
        return written if replacement is call else _BlockBuilder(self, op).normalize(replacement)

    def _is_expected(self, op: object) -> bool:
        """Whether the operator computes with tensors, unlike one that calls, allocates or moves something."""
        is_wanted = isinstance(op, Operator) and bool(op.loop_nest_rule or op.factor_rule)
        return is_wanted and op not in self._skipped

    def _shared_kernel_call(self, op: Operator, call: Call) -> Call | None:
        tensors: list[Expr] = []
        if (operands := _cache_key(call.args, tensors)) is None:
            return self._kernel_call(op, call)
        # The text tells -0.0 from 0.0, and the attributes themselves what their text leaves out.
        signature = op, operands, call.sinfo_args, call.attrs, repr(call.attrs)
        if (earlier := self._by_signature.get(signature)) is not None:
            kernel, args = earlier.args
            assert isinstance(args, Tuple)
            inputs = Tuple((*tensors, *args.fields[len(tensors) :]))
            alike = Call(earlier.op, (kernel, inputs), earlier.attrs, earlier.sinfo_args)
            return alike.known_to_give(earlier.struct_info)
        if (made := self._kernel_call(op, call)) is not None:
            self._by_signature[signature] = made
        return made

    def _kernel_call(self, op: Operator, call: Call) -> Call | None:
        types = list(leaves(call.struct_info))
        if not all(map(tensor_of, types)):
            return None
        operands, outs = KernelOperands(), tuple(placeholder_for(each, "out") for each in types)
        arguments = [operands.read(arg, parameter.name) for parameter, arg in op.by_parameter(call.args)]
        is_tuple = isinstance(call.struct_info, TupleStructInfo)
        if (made := op.legalize(call, arguments, outs if is_tuple else outs[0])) is None:
            return None
        results = as_results(made, f"the loop nest of {op}")
        if len(results) != len(outs) or not all(map(_fits, results, outs)):
            raise WorkbenchError(f"the loop nest of {op} gives {results}, but the call is {call.struct_info}")
        kernel_call = operands.kernel_call(results)
        return kernel_call.through(self.add_function(op.kernel_name, kernel_call.kernel), call.struct_info)


def _cache_key(operands: Sequence[Expr], tensors: list[Expr]) -> Hashable | None:
    """What a kernel depends on, with its `tensors` gathered. None if it may take other variables too."""
    key: list[Hashable] = []
    for operand in operands:
        if isinstance(operand, Tuple) and (fields := _cache_key(operand.fields, tensors)) is not None:
            key.append(fields)
        elif isinstance(operand, PrimValue):
            key.append((PrimValue, operand.value.written_form()))
        elif isinstance(operand, ShapeExpr):
            key.append((ShapeExpr, operand.values))
        elif tensor_of(operand.struct_info):
            key.append(operand.struct_info)
            tensors.append(operand)
        else:
            return None
    return tuple(key)


def _fits(result: Tensor, out: Tensor) -> bool:
    has_kind = (result.dtype, result.ndim) == (out.dtype, out.ndim)
    return has_kind and False not in map(same_size, result.shape, out.shape)


class _BlockBuilder:
    """What a custom rule for `op` builds with. The operators that it writes are legalised in their turn."""

    def __init__(self, legalizer: _OperatorLegalizer, op: Operator) -> None:
        self._legalizer, self._op = legalizer, op

    def call_te(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Expr:
        return call_te(self._legalizer, func, *args, **kwargs)

    def emit_te(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Expr:
        return self.emit(self.call_te(func, *args, **kwargs))

    def emit(self, expr: Expr, name_hint: str = "") -> Expr:
        return self._legalizer.builder.emit(self.normalize(expr), name_hint)

    def normalize(self, expr: Expr) -> Expr:
        if isinstance(expr, Call):
            args = tuple(self.emit(arg) if isinstance(arg, Call) else arg for arg in expr.args)
            # A rule that writes its own operator means the declared loop nest, and not itself again.
            expr = self._legalizer.legalized(replace(expr, args=args), customizable=expr.op is not self._op)
        return self._legalizer.builder.normalize(expr)
