"""Outlining the tasks of a pipeline: the forward and the backward pass of each chunk become functions."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain

from workbench.analysis import uses
from workbench.analysis.kernel_calls import tuple_fields
from workbench.analysis.usage import leaf_operands
from workbench.builder import FunctionBuilder, Header, Rewriter
from workbench.builder.substitution import builder_like
from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    Binding,
    Call,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    Origin,
    PrimStructInfo,
    PrimValue,
    Tuple,
    TupleGetItem,
    Var,
    tensor_of,
)
from workbench.ir.relations import implies, mentioned
from workbench.ops import Operator
from workbench.ops.casts import astype
from workbench.ops.collectives import partial_dtype
from workbench.ops.microbatches import call_microbatched
from workbench.sharding.schedules import BACKWARD, CHUNK, STAGE
from workbench.symbolic import Symbol
from workbench.transform.distributed.pipeline.assignment import Assignment, new_symbols
from workbench.transform.distributed.pipeline.cuts import Cutter
from workbench.transform.functions.arguments import relax_function


def with_tasks(module: IRModule, name: str, cut: Cutter, stages: int, schedule: str) -> IRModule:
    """The module with the function, or else what it calls for each microbatch, as a line of tasks."""
    function, outliner = relax_function(module, name), _Outliner(module, cut, stages, schedule)
    if not function.is_pure:
        raise WorkbenchError(f"`{name}` has side effects, whose order a pipeline would not keep")
    loops = [b for b in function.body.bindings if getattr(b.value, "op", None) is call_microbatched]
    if len(loops) > 1:
        raise WorkbenchError(f"`{name}` has more than one loop over microbatches", loops[1].origin.location)
    outliner.module.functions[name] = (
        outliner.rewrite_function(function)
        if loops
        else outliner.as_tasks(function, Assignment(module, function, cut, stages), function.body.body)
    )
    return outliner.module.finish()


class _Outliner(Rewriter):
    def __init__(self, module: IRModule, cut: Cutter, stages: int, schedule: str) -> None:
        super().__init__(module)
        self._cut, self._stages, self._schedule = cut, stages, schedule
        self._results: dict[Expr, list[Expr]] = {}
        """For a loop that now returns some results in parts, their sums."""

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        value = binding.value
        if isinstance(value, TupleGetItem) and value.tuple_value in self._results:
            self.replace_uses(binding.var, self._results[value.tuple_value][value.index])
            return None
        if isinstance(value, Call) and value.op is call_microbatched:
            return self._loop(binding.var, value)
        return value

    def _loop(self, var: Var, call: Call) -> Expr:
        callee = call.args[0]
        assert isinstance(callee, GlobalVar)
        function = relax_function(self.original, callee.name)
        assignment = Assignment(self.original, function, self._cut, self._stages)
        results, stacked = tuple_fields(assignment.unpacked(function.body.body)), call.attrs.stacked
        terms = _StageTerms(function, assignment)
        parts = [[result] if at in stacked else terms.of(result) for at, result in enumerate(results)]
        returned = Tuple((*(first for first, *_ in parts), *chain(*(others for _, *others in parts))))
        self.module.functions[callee.name] = self.as_tasks(function, assignment, returned)
        loop = replace(call, attrs=call.attrs.updated({"schedule": self._schedule}))
        if len(returned.fields) == len(results):
            return loop
        fields = tuple_fields(self.builder.emit(loop, f"{var.name}_parts"))
        extras, sums = iter(fields[len(results) :]), []
        for field, (first, *others) in zip(fields, parts, strict=False):
            total = reduce(operator.add, (next(extras) for _ in others), field)
            sums.append(self.builder.emit(total, f"{getattr(first, 'name', var.name)}_total"))
        self._results[var] = list(sums)
        return Tuple(tuple(sums))

    def as_tasks(self, function: Function, assignment: Assignment, result: Expr) -> Function:
        tasks, result = assignment.tasks(result)
        builder, passed_on = builder_like(function, self.module), set(uses(result))
        for param in function.params:
            builder.adopt_param(param)
        inputs = {task: _inputs(bindings) for task, bindings in tasks.items()}
        passed_on.update(*inputs.values())
        for task, bindings in tasks.items():
            outputs = [binding for binding in bindings if binding.var in passed_on]
            callee = self._task_function(assignment, task, bindings, inputs[task], outputs)
            args = tuple(PrimValue(each) if isinstance(each, Symbol) else each for each in inputs[task])
            builder.origin = Origin.helping(self.pass_name, bindings[-1].origin)
            packed = builder.emit(Call(callee, args), f"{callee.name}_results")
            for binding, field in zip(outputs, tuple_fields(packed), strict=True):
                var, builder.origin = binding.var, Origin.derived(self.pass_name, binding.origin)
                builder.replacements[var] = (
                    builder.emit(field, var.name)
                    if implies(field.struct_info, var.struct_info)
                    else builder.match_cast(field, var.struct_info, var.name)
                )
        builder.set_result(result)
        return builder.finish()

    def _task_function(
        self,
        assignment: Assignment,
        task: int,
        bindings: Sequence[Binding],
        inputs: Sequence[Var | Symbol],
        outputs: Sequence[Binding],
    ) -> GlobalVar:
        chunk, is_backward = assignment.chunk(task), task >= assignment.chunks
        attrs = Attrs({STAGE: assignment.stage(task), CHUNK: chunk, BACKWARD: is_backward})
        builder = FunctionBuilder(self.module, Header(is_private=True, attrs=attrs), strict=False)
        for each in inputs:
            if isinstance(each, Symbol):
                builder.add_param(each.name, PrimStructInfo(each.dtype, each))
            else:
                builder.adopt_param(each)
        for binding in bindings:
            builder.append(binding)
        builder.set_result(Tuple(tuple(binding.var for binding in outputs)))
        name = f"chunk{chunk}_{'backward' if is_backward else 'forward'}"
        return self.add_function(name, builder.finish(), share=False)


def _inputs(bindings: Sequence[Binding]) -> list[Var | Symbol]:
    """What the bindings use and do not define. A size such as `n * 2` does not tell `n`, so symbols count."""
    own = {name for binding in bindings for name in (binding.var, *new_symbols(binding))}
    used = [use for binding in bindings for use in uses(binding) if use not in own]
    variables = [use for use in used if isinstance(use, Var)]
    names = (*used, *(name for var in variables for name in mentioned(var.struct_info)))
    return list(dict.fromkeys([*(name for name in names if isinstance(name, Symbol)), *variables]))


class _StageTerms:
    """Splits a sum into the parts that different stages compute, as a tied weight's gradient has.

    Each stage can then accumulate its own part, and the parts meet once a step.
    """

    def __init__(self, function: Function, assignment: Assignment) -> None:
        self._assignment = assignment
        values = (*(binding.value for binding in function.body.bindings), function.body.body)
        counts = Counter(operand for value in values for operand in leaf_operands(value))
        self._sole_uses: dict[Expr, Expr] = {
            b.var: b.value for b in function.body.bindings if counts[b.var] == 1
        }

    def of(self, result: Expr) -> list[Expr]:
        terms = self._terms(result, _sum_dtype(result))
        tasks = (self._assignment.task_of.get(term) for term in terms)
        stages = [None if task is None else self._assignment.stage(task) for task in tasks]
        return terms if len(set(stages)) == len(stages) > 1 and None not in stages else [result]

    def _terms(self, value: Expr, dtype: str | None) -> list[Expr]:
        terms, pending = [], [value]
        while pending:
            match self._sole_uses.get(term := pending.pop()):
                case Call(op=op, args=[operand]) if op is astype and _sum_dtype(operand) == dtype:
                    pending.append(operand)
                case Call(op=Operator(name="add"), args=args) if all(
                    x.struct_info == term.struct_info for x in args
                ):
                    pending += args
                case _:
                    terms.append(term)
        return terms


def _sum_dtype(value: Expr) -> str | None:
    return partial_dtype(getattr(tensor_of(value.struct_info), "dtype", None), "sum")
