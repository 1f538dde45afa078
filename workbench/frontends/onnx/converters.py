"""Declaring what an ONNX operator means.

    @converts("Softmax", since=13)
    def softmax(x: Tensor, *, axis: int = -1) -> Expr:
        return R.nn.softmax(x, axis)

An operator of another domain has that before its name, as in "com.microsoft.Gelu".

Inputs are positional, and their annotations say in what form they are wanted. Attributes are keyword-only,
and those that several operators share are written `**name: Unpack[SomeTypedDict]`.

The signature says all that is supported: a node with an input or attribute that is not in it, or
that uses an output that is not returned, is refused. A converter refuses the rest with `UnsupportedError`.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

import numpy as np
import onnx

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_at_most
from workbench.frontends.common.values import (
    Array,
    Sizes,
    Value,
    are_sizes,
    as_tensor,
    chosen,
    dtype_of,
    elements_of,
    known,
    sizes_in,
)
from workbench.frontends.onnx.containers import Container, TensorSequence
from workbench.frontends.onnx.narrow import Packed
from workbench.ir import Constant, Expr
from workbench.script import relax as R
from workbench.symbolic import Dim

OLDEST_OPSET, NEWEST_OPSET = 9, 29

Function = TypeVar("Function", bound=Callable[..., Any])


def _as_elements(value: Value) -> Array:
    if (elements := elements_of(value)) is None:
        raise UnsupportedError("must be known at import, and here it is computed from data")
    return elements


def _as_numbers(value: Value) -> Array:
    if isinstance(value, Sizes):
        raise UnsupportedError("must be a constant, and here it depends on a symbolic size")
    return _as_elements(value)


def _as_dims(value: Value) -> list[Dim]:
    for size in (sizes := sizes_in(value)):
        require_at_most(0, size, "no size is negative")
    return sizes


def _as_sequence(value: Value | Container) -> TensorSequence:
    if not isinstance(value, TensorSequence):
        raise UnsupportedError("must be a sequence")
    return value


Tensor: TypeAlias = Annotated[Expr, as_tensor]
Moved: TypeAlias = Annotated[Expr, as_tensor, "moved"]
"""A tensor whose elements the operator only copies. Sizes then stay symbolic, with no rule in `on_sizes`."""
AsItIs: TypeAlias = Annotated[Value, lambda value: value]
MaybePacked: TypeAlias = Annotated[
    Expr | Packed, lambda x: x if isinstance(x, Packed) else as_tensor(x), "packed"
]
"""It may also have one of the narrow element types, which every other form refuses."""
Tensors: TypeAlias = Annotated[TensorSequence, _as_sequence, "container"]
Anything: TypeAlias = Annotated[Value | Container, lambda value: value, "container"]
"""It may also be a sequence or an empty optional."""
Numbers: TypeAlias = Annotated[Array, _as_numbers]
Ints: TypeAlias = Annotated[list[int], lambda value: _as_numbers(value).ravel().tolist()]
Dims: TypeAlias = Annotated[list[Dim], _as_dims]
"""They cannot be negative. Those that depend on data are read on the host when the program runs."""
Elements: TypeAlias = Annotated[Array, lambda value: _as_elements(value).astype(object)]
"""Python integers and expressions, in an array of objects."""


@dataclass(frozen=True, slots=True)
class Converter:
    function: Callable[..., Any]
    since: int
    signature: inspect.Signature

    def unknown_attributes(self, node: onnx.NodeProto) -> list[str]:
        named = {name for name, p in self.signature.parameters.items() if p.kind is p.KEYWORD_ONLY}
        return [attribute.name for attribute in node.attribute if attribute.name not in named - {"context"}]

    def check_choices(self, node: onnx.NodeProto) -> None:
        """An attribute that is annotated with `Literal` can be refused without the node's inputs."""
        for attribute in node.attribute:
            if get_origin(choices := self.signature.parameters[attribute.name].annotation) is Literal:
                value = attribute.s.decode(errors="replace") if attribute.HasField("s") else str(attribute.i)
                chosen(dict.fromkeys(map(str, get_args(choices))), value, attribute.name)

    def __call__(self, inputs: Sequence[Any], attributes: dict[str, Any], context: Any) -> Any:
        """A converter that needs more than its node's inputs names the keyword `context`."""
        slots = [p for p in self.signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
        if slots and slots[-1].kind is slots[-1].VAR_POSITIONAL:
            slots += slots[-1:] * len(inputs)
        elif len(inputs) > len(slots):
            raise UnsupportedError(f"input {len(slots) + 1} is not supported")
        keywords = attributes | ({"context": context} if "context" in self.signature.parameters else {})
        try:
            self.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise WorkbenchError(f"the node is not valid: {error}") from None
        moved = {
            at: value for at, value in enumerate(inputs) if value is not None and "moved" in _form(slots[at])
        }
        if not are_sizes(list(moved.values())):
            return self.function(*map(_received, slots, inputs), **keywords)
        table = _ElementTable(list(moved.values()))
        numbered = [table.number(moved[at]) if at in moved else value for at, value in enumerate(inputs)]
        result = self.function(*map(_received, slots, numbered), **keywords)
        return list(map(table.look_up, result)) if isinstance(result, list | tuple) else table.look_up(result)


class _ElementTable:
    """Lets an operator move symbols: it moves their numbers, which are constants and so are folded."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._elements: list[Dim] = []
        self._dtype = dtype_of(values[0])

    def number(self, value: Value) -> Expr:
        elements, first = _as_elements(value), len(self._elements)
        self._elements += elements.ravel().tolist()
        return Constant.of(np.arange(first, len(self._elements)).reshape(elements.shape))

    def look_up(self, numbers: Expr) -> Value:
        elements = np.array(self._elements, object)
        if isinstance(numbers, Constant):
            return known(elements[numbers.data], self._dtype)
        return R.take(Sizes(elements, self._dtype).tensor(), numbers)


def _form(parameter: inspect.Parameter) -> tuple[Any, ...]:
    """What `Annotated` says of an input, which may be optional."""
    choices = (parameter.annotation, *get_args(parameter.annotation))
    return next(tuple(each.__metadata__) for each in choices if hasattr(each, "__metadata__"))


def _received(parameter: inspect.Parameter, value: Value | Packed | Container | None) -> Any:
    if value is None:
        if parameter.default is parameter.empty:
            raise WorkbenchError(f"the input `{parameter.name}` is missing")
        return parameter.default
    try:
        if isinstance(value, Packed) and "packed" not in _form(parameter):
            raise value.refusal()
        if isinstance(value, Container) and "container" not in _form(parameter):
            raise UnsupportedError("must be a tensor, and not a sequence or an empty optional")
        return _form(parameter)[0](value)
    except UnsupportedError as error:
        raise UnsupportedError(f"the input `{parameter.name}` {error.message}") from None


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature of a converter, with its shared attributes listed one by one."""
    *parameters, last = inspect.signature(function).parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return inspect.signature(function)
    names = get_args(last.annotation)[0].__annotations__
    shared = [inspect.Parameter(name, last.KEYWORD_ONLY, default=None) for name in names]
    return inspect.Signature(parameters + shared)


class ConverterRegistry:
    """The converters of each operator, by the opset from which they hold."""

    def __init__(self) -> None:
        self.by_operator: defaultdict[str, list[Converter]] = defaultdict(list)

    def __call__(self, *operators: str, since: int = 1) -> Callable[[Function], Function]:
        def declare(function: Function) -> Function:
            for operator in operators:
                self.by_operator[operator].append(Converter(function, since, _signature(function)))
            return function

        return declare

    def find(self, operator: str, opset: int) -> Converter | None:
        holding = [each for each in self.by_operator.get(operator, ()) if each.since <= opset]
        return max(holding, key=lambda each: each.since, default=None)


converts = ConverterRegistry()
on_sizes = ConverterRegistry()
"""Tried first where an input is `Sizes` and the others are known. These return the result's elements, or
`NotImplemented` to leave the node to the program."""
