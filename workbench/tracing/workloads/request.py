"""What the user asks a trace to run: the `inputs`, `function` and `sizes` that it is given."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Function, IRModule, PrimFunc
from workbench.ir.foreign import native
from workbench.runtime import Shape
from workbench.runtime.builtins import State
from workbench.runtime.values import is_tensor
from workbench.tracing.workloads.synthesis.synthesizer import size_space

Arguments: TypeAlias = Sequence[Any] | Mapping[str, Any]
"""By position or by name."""


@dataclass(frozen=True, slots=True)
class Request:
    """By default, every public function is run on made-up arguments."""

    function: str | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    arguments: Mapping[str, Arguments] = field(default_factory=dict)
    """For each function to call, in order."""
    script: Callable[[Any], object] | None = None

    @classmethod
    def of(
        cls,
        module: IRModule,
        inputs: Any = None,
        function: str | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> "Request":
        """Checks what the user gave, and copies it, so that they are free to change it afterwards."""
        if function is not None and not isinstance(module[function], Function | PrimFunc):
            raise WorkbenchError(
                f"`{function}` is neither a Relax function nor a kernel, so it cannot be run"
            )
        if inputs is None:
            return cls(function, _checked_sizes(module, function, {} if sizes is None else sizes))
        if callable(inputs):
            return cls(function, script=inputs)
        states: dict[int, Any] = {}
        calls = _by_function(module, function, native(inputs)).items()
        return cls(function, arguments={name: _copied_arguments(args, states) for name, args in calls})

    @property
    def is_given(self) -> bool:
        """Whether the arguments are the user's."""
        return bool(self.arguments or self.script)

    def made_up(self) -> "Request":
        """The same request without the user's arguments."""
        return Request(self.function, self.sizes)

    def functions(self, module: IRModule) -> list[str]:
        """The functions to make up arguments for."""
        return entry_points(module) if self.function is None else [self.function]


def entry_points(module: IRModule) -> list[str]:
    """The public Relax functions, with `main` first. A module that has none is there for its kernels."""
    relax = module.relax_functions()
    public = [name for name, function in relax.items() if name == "main" or not function.is_private]
    kernels = [name for name, function in module.functions.items() if isinstance(function, PrimFunc)]
    # Once TVM has split the host's code from the device's, only the host's half can be called.
    hosts = [name for name in kernels if "tirx.is_global_func" not in module[name].attrs]
    return sorted(public or list(relax) or hosts or kernels, key=lambda name: name != "main")


def default_function(module: IRModule) -> str:
    names = entry_points(module)
    if "main" in module or len(names) == 1:
        return "main" if "main" in module else names[0]
    raise WorkbenchError(
        f"the module has no function 'main', so pass `function=`; it has {', '.join(names) or 'none'}"
    )


def copied(
    value: Any, states: dict[int, Any] | None = None, copy_array: Callable[[Any], Any] = np.ndarray.copy
) -> Any:
    """A deep copy of a run-time value. A list becomes a tuple. A cache in `states` is copied only once."""
    value, states = native(value), {} if states is None else states
    if isinstance(value, list | tuple) and not isinstance(value, Shape):
        return tuple(copied(each, states, copy_array) for each in value)
    if isinstance(value, State):
        return copy.deepcopy(value, states)
    return copy_array(np.asarray(value)) if is_tensor(value) else value


def _copied_arguments(args: Arguments, states: dict[int, Any]) -> Arguments:
    if isinstance(args, Mapping):
        return {name: copied(value, states) for name, value in args.items()}
    return [copied(value, states) for value in args]


def _by_function(module: IRModule, function: str | None, inputs: Any) -> dict[str, Arguments]:
    if not _names_functions(module, function, inputs):
        inputs = {function or default_function(module): inputs}
    elif function is not None and function not in inputs:
        raise WorkbenchError(f"`inputs` has no arguments for `{function}`")
    calls = {name: native(args) for name, args in inputs.items() if function in (None, name)}
    for name, args in calls.items():
        names = [param.name for param in module[name].params]
        if not isinstance(args, list | tuple) and not (isinstance(args, Mapping) and args.keys() <= {*names}):
            raise wrong_arguments(name, names)
    return calls


def wrong_arguments(function: str, names: Sequence[str]) -> WorkbenchError:
    return WorkbenchError(
        f"`inputs` is a list or a dictionary of the arguments {', '.join(names)} of `{function}`"
    )


def _names_functions(module: IRModule, function: str | None, inputs: Any) -> bool:
    """Whether the keys of a dictionary are functions. Where they could be parameters too, they are those."""
    if not isinstance(inputs, Mapping) or not inputs or not all(name in module for name in inputs):
        return False
    entry = module.functions.get(function or "main")
    return inputs.keys() != {param.name for param in getattr(entry, "params", ())}


def _checked_sizes(module: IRModule, function: str | None, sizes: Any) -> dict[str, int]:
    if not isinstance(sizes, Mapping) or not all(
        isinstance(n, Integral) and int(n) >= 0 for n in sizes.values()
    ):
        raise WorkbenchError(f'`sizes` is a dictionary such as {{"n": 8}}, not {sizes!r}')
    names = Request(function).functions(module) if sizes else []
    known = {symbol.name for name in names for symbol in size_space(module[name], {}).free}
    if unknown := sizes.keys() - known:
        subject = "no signature has a" if len(names) > 1 else "the signature has no"
        raise WorkbenchError(f"{subject} size named `{min(map(str, unknown))}`")
    return {name: int(size) for name, size in sizes.items()}
