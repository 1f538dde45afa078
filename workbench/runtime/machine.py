"""Walking a program. The interpreter, the JAX driver and the code that JAX traces are all this machine.

Scopes run as generators on a stack of our own, so a program may recurse deeper than Python can.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from workbench.analysis import uses
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    UNFINISHED,
    BaseFunc,
    Binding,
    Call,
    Constant,
    DataTypeImm,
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
from workbench.ops.externs import registered
from workbench.runtime.kernels import Kernel
from workbench.runtime.legalized import LEGALIZED
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.operators import run_operator
from workbench.runtime.values import Environment, Matcher, Shape, map_tensors, matched
from workbench.symbolic import evaluate

MAX_CALL_DEPTH = 100_000

Task: TypeAlias = Generator["Task", Any, Any]
"""Yields each task that it needs done first, and is sent that task's result."""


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
        return complete(self.machine.call(self, args))


def complete(task: Task) -> Any:
    stack, result = [task], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
        if len(stack) > MAX_CALL_DEPTH:
            raise WorkbenchError(
                f"the program nests more than {MAX_CALL_DEPTH} calls and branches: does it ever end?"
            )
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
        self.module = module
        self._schedules: dict[SeqExpr, list[tuple[Binding | Batch, list[Var]]]] = {}

    # What the JAX machines override

    def steps(self, scope: SeqExpr) -> Sequence[Binding | Batch]:
        return scope.bindings

    def constant(self, constant: Constant) -> Any:
        return constant.data

    def to_host(self, value: Any) -> Any:
        """`value` as Python code may see it: in NumPy arrays that it cannot change."""
        return map_tensors(value, read_only)

    def operate(self, op: Operator, call: Call, env: Environment) -> Any:
        values = [self.to_host(self.value(arg, env)) for arg in call.args]
        with np.errstate(all="ignore"):
            result = run_operator(Machine.xp, op, call, values, env)
        # The user's function may keep the array that it returned, and write to it later.
        return map_tensors(result, np.array) if op.on_host else result

    def branch(self, choice: If, env: Environment) -> Task:
        return self.scope(
            choice.true_branch if self.value(choice.cond, env) else choice.false_branch, dict(env)
        )

    def bind(self, binding: Binding, value: Any, env: Environment) -> None:
        env[binding.var] = matched(binding.var.struct_info, value, binding.var.name, env)

    # Functions and scopes

    def function(self, name: str) -> Closure:
        return Closure(self, name, self.module[name], {})

    def call(self, callee: Closure, args: Sequence[Any]) -> Task:
        function, env = callee.function, dict(callee.captured)
        if not isinstance(function, Function):
            raise UnsupportedError(f"the kernel `{callee.name}` can only be called through R.call_tir")
        match_arguments(callee.name, function, args, env)
        result = yield from self.scope(function.body, env)
        return matched(function.ret_struct_info, result, f"the result of {callee.name}", env)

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
        """Each step, with the scope's own variables that can be freed after it."""
        if scope not in self._schedules:
            own: set[Any] = {binding.var for binding in scope.bindings} - set(uses(scope.body))
            schedule = []
            for step in reversed(self.steps(scope)):
                bindings = [step] if isinstance(step, Binding) else step.bindings
                dying = own.intersection(
                    name for binding in bindings for name in (binding.var, *uses(binding))
                )
                own -= dying
                schedule.append((step, list(dying)))
            self._schedules[scope] = schedule[::-1]
        return self._schedules[scope]

    def execute(self, binding: Binding, env: Environment) -> Task:
        try:
            match binding.value:
                case Call(op=Operator() as op) as call:
                    result = self.operate(op, call, env)
                case Call(op=Expr() as target, args=operands):
                    callee, args = self.value(target, env), [self.value(operand, env) for operand in operands]
                    result = (
                        (yield self.call(callee, args))
                        if isinstance(callee, Closure)
                        else self._call_python(callee, args)
                    )
                case If() as choice:
                    result = yield self.branch(choice, env)
                case Function() as function:
                    result = Closure(
                        self, binding.var.name, function, {n: env[n] for n in uses(binding) if n in env}
                    )
                    result.captured[binding.var] = result
                case value:
                    result = self.value(value, env)
            self.bind(binding, result, env)
        except WorkbenchError as error:
            raise error.at(binding.origin.location) from error.__cause__

    def _call_python(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        return map_tensors(function(*self.to_host(tuple(args))), np.array)

    def value(self, expr: Expr, env: Environment) -> Any:
        match expr:
            case Var():
                return env[expr]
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
                callee = self.module[expr.name]
                return Kernel(expr.name, callee) if isinstance(callee, PrimFunc) else self.function(expr.name)
            case ExternFunc():
                name = expr.global_symbol
                if name in self.module and not self.module[name].is_private:
                    return self.value(GlobalVar(name), env)
                return LEGALIZED.get(name) or registered(name)
            case StringImm() | DataTypeImm():
                return expr.value
        raise WorkbenchError(f"a nested {type(expr).__name__} must be bound to a variable before it can run")
