"""A trace's calls as Python that makes them on TVM's VM."""

import keyword
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError
from workbench.ir import IRModule, PrimFunc
from workbench.ops.numerics import holds_floats
from workbench.runtime import Shape
from workbench.runtime.builtins import State
from workbench.runtime.kernels import Kernel
from workbench.runtime.values import describe, is_tensor
from workbench.tracing.failures import LoggedCall

_RESERVED = "np tvm tvm_ffi relax tensor before after run run_after module vm args expected actual sys"
_WIDTH = 100


class CallWriter:
    """Writes the functions of one script. They share `arrays`, the inputs by their names in it."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray[Any, Any]] = {}
        self._names = NameSupply()
        for name in (*_RESERVED.split(), *keyword.kwlist):
            self._names.take(name)

    def body(self, module: IRModule, calls: Sequence[LoggedCall], answers: Sequence[LoggedCall]) -> list[str]:
        """Statements that make `calls` of `module`, and return what `answers` return as a list of arrays."""
        if isinstance(kernel := module[calls[0].function], PrimFunc):
            return self._kernel_call(calls[0], kernel)
        lines = ['vm = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())']
        made: dict[int, str] = {}
        sequences: set[tuple[State, int]] = set()
        results, waiting = [], list(answers)
        for number, call in enumerate(calls):
            names = (param.name for param in module[call.function].params)
            args = ", ".join(
                self._value(arg, name, made) for arg, name in zip(call.args, names, strict=False)
            )
            result = f"result{number if len(calls) > 1 else ''}"
            statement = f"{result} = vm[{quoted(call.function)}]({args})"
            lines += _forward_pass(statement, call, made, sequences)
            made |= {id(part): path for path, part in _parts(call.result, result) if part is not None}
            if waiting and waiting[0].function == call.function:
                results += _as_arrays(waiting.pop(0).result, result)
        return [*lines, f"return [{', '.join(results)}]"]

    def _kernel_call(self, call: LoggedCall, kernel: PrimFunc) -> list[str]:
        args = (self._value(arg, param.name, {}) for arg, param in zip(call.args, kernel.params, strict=True))
        outputs = (f"args[{position}].numpy()" for position in Kernel(call.function, kernel).outputs)
        return [
            f"args = [{', '.join(args)}]",
            f'kernel = module[{quoted(call.function)}].with_attr("global_symbol", "main")',
            'tvm.compile(kernel, "llvm")(*args)',
            f"return [{', '.join(outputs)}]",
        ]

    def _value(self, value: Any, hint: str, made: dict[int, str]) -> str:
        if isinstance(value, Shape):
            return f"tvm_ffi.Shape({list(value)})"
        if isinstance(value, np.generic | int | float | str | None):
            return repr(value.item() if isinstance(value, np.generic) else value)
        if id(value) in made:
            return made[id(value)]
        if isinstance(value, tuple):
            return f"[{', '.join(self._value(each, f'{hint}_{at}', made) for at, each in enumerate(value))}]"
        if not is_tensor(value):
            raise UnsupportedError(f"the argument `{hint}` is {describe(value)}, which a script cannot make")
        return f"tensor({self._array_name(np.asarray(value), hint)})"

    def _array_name(self, array: np.ndarray[Any, Any], hint: str) -> str:
        for name, known in self.arrays.items():
            if (known.shape, known.dtype) == (
                array.shape,
                array.dtype,
            ) and known.tobytes() == array.tobytes():
                return name
        name = self._names.take(re.sub(r"\W|^(?=\d|result|kernel|$)", "_", hint, flags=re.ASCII))
        self.arrays[name] = array
        return name


def _forward_pass(
    statement: str, call: LoggedCall, made: dict[int, str], sequences: set[tuple[State, int]]
) -> Iterator[str]:
    """A call, between the builtins that tell a paged cache of its tokens."""

    def builtin(name: str, cache: State, *args: object) -> str:
        listed = ", ".join([made[id(cache)], *map(str, args)])
        return f'tvm.get_global_func("vm.builtin.kv_state_{name}")({listed})'

    for cache, batch in call.batches.items():
        yield from (builtin("add_sequence", cache, each) for each in batch if (cache, each) not in sequences)
        sequences.update((cache, each) for each in batch)
        yield builtin("begin_forward", cache, *(f"tvm_ffi.Shape({[*x]})" for x in (batch, batch.values())))
    yield statement
    yield from (builtin("end_forward", cache) for cache in call.batches)


def _parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if type(value) is tuple:
        for at, each in enumerate(value):
            yield from _parts(each, f"{path}[{at}]")
    else:
        yield path, value


def _is_data(value: Any) -> bool:
    return is_tensor(value) or isinstance(value, Shape | int | float)


def _as_arrays(result: Any, name: str) -> list[str]:
    parts = ((path, part) for path, part in _parts(result, name) if _is_data(part))
    return [f"{path}.numpy()" if is_tensor(part) else f"np.array({path})" for path, part in parts]


def arrays_in(calls: Collection[LoggedCall]) -> list[np.ndarray[Any, Any]]:
    """What the script's `run` returns, if these calls give the same on TVM."""
    return [np.asarray(part) for call in calls for _, part in _parts(call.result, "") if _is_data(part)]


def array_literal(array: np.ndarray[Any, Any], prefix: str = "") -> str:
    """It reads back exactly. Its lines line up after `prefix`."""
    dtype = quoted(array.dtype.name)
    if not array.size:
        return f"np.empty({array.shape}, {dtype})"
    plain = array.astype(np.float32) if holds_floats(array) and array.dtype.kind != "f" else array
    elements = np.array2string(
        plain, _WIDTH, separator=", ", prefix=f"{prefix}np.array(", threshold=sys.maxsize, floatmode="unique"
    )
    return f"np.array({elements.replace('nan', 'np.nan').replace('inf', 'np.inf')}, {dtype})"


def quoted(text: str) -> str:
    return f'"{text}"' if text.isprintable() and not {*text} & {*'"\\'} else repr(text)
