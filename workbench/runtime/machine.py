"""The interpreter. The JAX driver and the JAX tracer subclass it, so all three agree on calls and checks.

Scopes run as generators on an explicit stack, so a program may recurse deeper than Python can.
"""

import copy
import itertools
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np

from workbench import limits
from workbench.analysis import uses
from workbench.analysis.liveness import Liveness
from workbench.analysis.loops import Loop, loop_of
from workbench.analysis.missing_data import require_data
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    UNFINISHED,
    BaseFunc,
    Binding,
    Call,
    Constant,
    DataTypeImm,
    DeviceMesh,
    Expr,
    ExternFunc,
    Function,
    GlobalVar,
    If,
    IRModule,
    PrimFunc,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ops import Operator
from workbench.ops.backend import Backend
from workbench.ops.calls import FORWARDING, BoundFunction, Invocation
from workbench.ops.collectives import Exchange
from workbench.ops.microbatches import Microbatches, call_microbatched
from workbench.ops.per_device import Launch
from workbench.runtime.builtins import Builtin, packed_function
from workbench.runtime.builtins.callbacks import call_python
from workbench.runtime.builtins.shape_heap import ShapeHeap
from workbench.runtime.builtins.workers import for_each_worker, keep_together
from workbench.runtime.kernels import Kernel
from workbench.runtime.kernels.inlining import with_inlined_kernels
from workbench.runtime.lockstep import DeviceRun, block_at, joined, run_together
from workbench.runtime.memory import Killed, UseAfterKill, in_storage, writes_in_place
from workbench.runtime.microbatches import TaskScope, run_microbatches, task_scopes
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.operators import run_operator
from workbench.runtime.values import Environment, Matcher, Shape, contents, map_tensors, matched
from workbench.sharding.layout import Index, positions
from workbench.symbolic import evaluate

Task: TypeAlias = Generator["Task | Exchange", Any, Any]
"""A coroutine. It yields a subtask or a collective, and is sent the result."""


class Batch(Protocol):
    """Several bindings that run as one."""

    bindings: Sequence[Binding]

    def run(self, env: Environment) -> None: ...


@dataclass(frozen=True, slots=True)
class Closure:
    """A function as a value."""

    machine: "Machine"
    name: str
    function: BaseFunc
    captured: Environment

    def __call__(self, *args: Any) -> Any:
        return contents(self.machine.xp, complete(self.machine.call(self, args)))


@dataclass(frozen=True, slots=True)
class TailCall:
    """What a step of a loop results in: the arguments of the next step."""

    args: Sequence[Any]


def complete(task: Task) -> Any:
    """Runs a task that has no other devices to wait for, and returns its result."""
    return run_together({(): _until_exchanges(task)})[()]


def _until_exchanges(task: Task) -> DeviceRun:
    """The trampoline: runs a task and its subtasks, and yields only at collectives."""
    stack, result = [task], None
    while stack:
        try:
            needed, result = stack[-1].send(result), None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
            continue
        if isinstance(needed, Exchange):
            result = yield needed
        else:
            stack.append(needed)
            limits.CALL_DEPTH.check(len(stack))
    return result


def match_arguments(name: str, function: Function, args: Sequence[Any], env: Environment) -> None:
    """Check `args` against the signature, and bind the parameters and their symbols in `env`."""
    if UNFINISHED in function.attrs:
        raise WorkbenchError(f"`{name}` cannot run, because {function.attrs[UNFINISHED]}.")
    if len(args) != len(function.params):
        expected = ", ".join(param.name for param in function.params)
        raise WorkbenchError(
            f"`{name}` takes {len(function.params)} arguments ({expected}), but {len(args)} are given"
        )
    matcher = Matcher(env)
    try:
        for param, value in zip(function.params, args, strict=True):
            env[param] = matcher.match(param.struct_info, value, param.name)
        matcher.finish()
    except WorkbenchError as error:
        raise WorkbenchError(f"calling `{name}`: {error.message}") from None


def read_only(array: Any) -> np.ndarray[Any, Any]:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


class Machine:
    """Runs each binding by itself, on NumPy."""

    xp: Backend = NumpyBackend()

    def __init__(self, module: IRModule) -> None:
        require_data(module)
        self.module = with_inlined_kernels(module)
        self.tracks_writes = writes_in_place(module)
        self._schedules: dict[SeqExpr, list[tuple[Binding | Batch, list[Var]]]] = {}
        self._loops: dict[str, Loop | None] = {}
        self._tasks: dict[Function, list[TaskScope]] = {}
        self.tail_calls: set[Binding] = set()
        """The calls that are left to the loop that they are in, so that the stack does not grow."""

    # What the JAX machines override

    def steps(self, scope: SeqExpr) -> Sequence[Binding | Batch]:
        return scope.bindings

    def constant(self, constant: Constant) -> Any:
        return constant.data

    def to_host(self, value: Any) -> Any:
        """`value` as Python code may see it: in NumPy arrays that it cannot change."""
        return map_tensors(contents(Machine.xp, value), read_only)

    def operate(self, op: Operator, call: Call, env: Environment) -> Any:
        values = [self.value(arg, env) for arg in call.args]
        if op.memory == "value" and op not in (*FORWARDING, call_microbatched):
            values = list(map(self.to_host, values))
        with np.errstate(all="ignore"):
            result = run_operator(self.xp, op, call, values, env)
        # The user's function may keep the array that it returned, and write to it later.
        return map_tensors(result, np.array) if op.on_host else result

    def branch(self, choice: If, env: Environment) -> Task:
        inner, is_true = dict(env), contents(self.xp, self.value(choice.cond, env))
        result = yield from self.scope(choice.true_branch if is_true else choice.false_branch, inner)
        env.update((var, value) for var, value in inner.items() if isinstance(value, Killed) and var in env)
        return result

    def launch(self, launch: Launch) -> Any:
        limits.SIMULATED_DEVICES.check(len(launch.mesh.device_ids))
        workers = {position: self.worker(launch.mesh, position) for position in positions(launch.mesh)}
        own = dict(zip(workers, for_each_worker(launch.args, len(workers)), strict=True))
        results = run_together(
            {
                position: _until_exchanges(
                    worker.on_device(launch.function, block_at(position, launch.arg_types, own[position]))
                )
                for position, worker in workers.items()
            }
        )
        keep_together(list(results.values()))
        return joined(launch.result_type, results)

    def combined(self, combine: Callable[[Any, Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
        """`combine(xp, parts)`, for the results of microbatches, which stay on their devices."""
        with np.errstate(all="ignore"):
            return combine(self.xp, parts)

    def worker(self, mesh: DeviceMesh, position: Index) -> "Machine":
        """The machine of one simulated device."""
        worker = copy.copy(self._on_numpy)
        worker.xp = NumpyBackend(mesh, position)
        return worker

    @cached_property
    def _on_numpy(self) -> "Machine":
        """The prototype of the workers, so that the module is checked and scheduled once for all."""
        return Machine(self.module)

    def bind(self, binding: Binding, value: Any, env: Environment) -> None:
        value = matched(binding.var.struct_info, value, binding.var.name, env)
        env[binding.var] = in_storage(value) if self.tracks_writes else value

    # Functions and scopes

    def function(self, name: str) -> Closure:
        return Closure(self, name, self.module[name], {})

    def kernel(self, name: str) -> Kernel:
        function = self.module[name]
        assert isinstance(function, PrimFunc)
        return Kernel(name, function)

    def loop(self, callee: Closure) -> Loop | None:
        if self.module.functions.get(callee.name) is not callee.function:
            return None  # a local function
        if callee.name not in self._loops:
            self._loops[callee.name] = loop_of(self.module, callee.name)
        return self._loops[callee.name]

    def entered(self, callee: Closure, args: Sequence[Any]) -> Environment:
        """The environment in which the body of `callee` starts."""
        function, env = callee.function, dict(callee.captured)
        if not isinstance(function, Function):
            raise UnsupportedError(f"the kernel `{callee.name}` can only be called from a Relax function")
        match_arguments(callee.name, function, args, env)
        if self.tracks_writes:
            env.update((param, in_storage(env[param])) for param in function.params)
        return env

    def call(self, callee: Closure, args: Sequence[Any]) -> Task:
        env, function = self.entered(callee, args), callee.function
        assert isinstance(function, Function)
        result = yield from self.body(callee, function.body, env)
        return matched(function.ret_struct_info, result, f"the result of {callee.name}", env)

    def body(self, callee: Closure, scope: SeqExpr, env: Environment) -> Task:
        """Runs a function's body, and if the function is a loop, runs it again for each tail call."""
        if (loop := self.loop(callee)) is None:
            return (yield from self.scope(scope, env))
        self.tail_calls.add(loop.tail_call)
        for count in itertools.count(1):
            if not isinstance(result := (yield from self.scope(scope, env)), TailCall):
                return result
            if loop.counter is None:
                limits.LOOP_STEPS.check(count)
            env = self.entered(callee, result.args)

    def on_device(self, function: Any, blocks: Sequence[Any]) -> Task:
        return contents(self.xp, (yield from self._apply(function, blocks)))

    def scope(self, scope: SeqExpr, env: Environment) -> Task:
        for step, last_used in self._schedule(scope):
            if isinstance(step, Binding):
                yield from self.execute(step, env)
            else:
                step.run(env)
            for var in last_used:
                env.pop(var, None)
        return self.value(scope.body, env)

    def _schedule(self, scope: SeqExpr) -> list[tuple[Binding | Batch, list[Var]]]:
        """Each step, with the variables of the scope whose live ranges end there."""
        if scope not in self._schedules:
            dying = Liveness(scope.bindings, scope.body).dying()
            schedule = []
            for step in self.steps(scope):
                bindings = [step] if isinstance(step, Binding) else step.bindings
                schedule.append((step, [var for binding in bindings for var in dying[binding]]))
            self._schedules[scope] = schedule
        return self._schedules[scope]

    def execute(self, binding: Binding, env: Environment) -> Task:
        try:
            match binding.value:
                case Call(args=operands) if binding in self.tail_calls:
                    result: Any = TailCall([self.value(operand, env) for operand in operands])
                case Call(op=Operator() as op) as call:
                    result = yield from self._carried_out(self.operate(op, call, env))
                    if op.memory == "kills" and isinstance(killed := call.args[0], Var):
                        env[killed] = Killed.by(binding)
                case Call(op=Expr() as target, args=operands, attrs=attrs):
                    callee, args = self.value(target, env), [self.value(operand, env) for operand in operands]
                    result = yield from self._apply(callee, args, attrs.get("inplace_indices", ()))
                case If() as choice:
                    result = yield self.branch(choice, env)
                case Function() as function:
                    result = Closure(
                        self, binding.var.name, function, {n: env[n] for n in uses(binding) if n in env}
                    )
                    result.captured[binding.var] = result
                case value:
                    result = self.value(value, env)
            if isinstance(result, TailCall):
                env[binding.var] = result
            else:
                self.bind(binding, result, env)
        except WorkbenchError as error:
            blamed = error.seen_from(binding) if isinstance(error, UseAfterKill) else error
            blamed.binding = blamed.binding or binding.var.name
            raise blamed.at(binding.origin.location) from error.__cause__

    def _carried_out(self, result: Any) -> Task:
        """Does what an operator or a builtin has left to the machine, if anything."""
        match result:
            case Invocation():
                returned = yield from self._apply(result.function, result.args, result.overwritten)
                return returned if result.outputs is None else contents(self.xp, result.outputs)
            case Launch():
                return self.launch(result)
            case Microbatches(function=Closure(function=Function() as function)):
                if function not in self._tasks:
                    self._tasks[function] = task_scopes(self.module, function)
                return (yield from run_microbatches(self, result, self._tasks[function]))
            case Exchange():
                return (yield result)
        return result

    def _apply(self, callee: Any, args: Sequence[Any], overwritten: Collection[int] = ()) -> Task:
        match callee:
            case Closure():
                return (yield self.call(callee, args))
            case BoundFunction():
                return (yield from self._apply(callee.function, (*args, *callee.last)))
            case Kernel():
                computes_sizes = any(isinstance(arg, ShapeHeap) for arg in args)
                return callee.run_in_place(Machine.xp if computes_sizes else self.xp, args)
            case Builtin():
                return (yield from self._carried_out(callee.run(self.xp, args, self.to_host)))
        return call_python(callee, args, self.to_host(tuple(args)), overwritten)

    def value(self, expr: Expr, env: Environment) -> Any:
        match expr:
            case Var():
                if isinstance(value := env[expr], Killed):
                    raise UseAfterKill(f"`{expr.name}` is used after {value.killer} killed it")
                return value
            case Constant():
                return self.constant(expr)
            case Tuple():
                return tuple(self.value(field, env) for field in expr.fields)
            case TupleGetItem():
                return self.value(expr.tuple_value, env)[expr.index]
            case ShapeExpr():
                return Shape(evaluate(size, env) for size in expr.values)
            case PrimValue():
                return evaluate(expr.value, env)
            case GlobalVar():
                is_kernel = isinstance(self.module[expr.name], PrimFunc)
                return self.kernel(expr.name) if is_kernel else self.function(expr.name)
            case ExternFunc():
                name = expr.global_symbol
                if name in self.module and not self.module[name].is_private:
                    return self.value(GlobalVar(name), env)
                return packed_function(name)
            case StringImm() | DataTypeImm():
                return expr.value
        raise WorkbenchError(f"a nested {type(expr).__name__} must be bound to a variable before it can run")
