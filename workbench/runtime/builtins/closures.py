"""The builtins that call a kernel, a closure, a CUDA graph's function or a Python function."""

from collections.abc import Callable
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ops import calls, memory
from workbench.ops.backend import Backend
from workbench.ops.calls import BoundFunction, Invocation
from workbench.ops.externs import is_registered, register_func, registered
from workbench.runtime.builtins.declaration import BUILTINS, HostArray, HostValue, builtin, require
from workbench.runtime.values import Shape


@builtin("vm.builtin.call_tir_dyn")
def _call_tir_dyn(kernel: Any, *args: Any, xp: Backend) -> Any:
    require(args, "the last argument must be a shape of the kernel's scalars")
    return memory.call_tir_dyn.implementation(xp, kernel, args)


@builtin("vm.builtin.make_closure")
def _make_closure(function: Any, *captured: Any) -> BoundFunction:
    return BoundFunction(function, captured)


@builtin("vm.builtin.invoke_closure")
def _invoke_closure(closure: Any, *args: Any) -> Invocation:
    return Invocation(closure, args)


@builtin("vm.builtin.cuda_graph.get_cached_alloc")
def _get_cached_alloc(allocate: Any, entry: int) -> Invocation:
    """The storages of a CUDA graph. They are new at each call, since no graph remembers their addresses."""
    return Invocation(allocate, ())


@builtin("vm.builtin.cuda_graph.run_or_capture")
def _run_or_capture(
    function: Any, args: tuple[Any, ...], entry: int, sizes: Shape | None = None
) -> Invocation:
    """Runs the function that a CUDA graph would replay."""
    return Invocation(function, args)


@builtin("vm.builtin.call_py_func")
def _call_py_func(name_and_args: HostValue) -> Invocation:
    match name_and_args:
        case (str() as name, tuple() | list() as args):
            return Invocation(registered(name), args)
    raise WorkbenchError("it takes one tuple, of a name and a tuple of arguments")


@builtin("vm.builtin.register_py_func")
def _register_py_func(name: str, function: Any) -> None:
    register_func(name, function)


@builtin("vm.builtin.get_py_func")
def _get_py_func(name: str) -> Callable[..., Any]:
    return registered(name)


@builtin("vm.builtin.invoke_debug_func")
def _invoke_debug_func(effect: Any, name: str, line: str, *args: Any) -> Invocation:
    function = BUILTINS[name] if name in BUILTINS and not is_registered(name) else registered(name)
    return Invocation(function, (line, *args))


@builtin("vm.builtin.debug_print")
def _debug_print(line: str, tensor: HostArray) -> None:
    print(f"{line}: shape = {tensor.shape}, dtype = {tensor.dtype}, data =\n{tensor}")


@builtin("relax.run.print")
def _print(format: str, *values: HostValue, xp: Backend) -> Any:
    return calls.print.implementation(xp, *values, format=format)


@builtin("relax.run.assert_op")
def _assert_op(condition: HostValue, format: str, *values: HostValue, xp: Backend) -> Any:
    return calls.assert_op.implementation(xp, condition, *values, format=format)
