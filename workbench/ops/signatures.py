"""An operator's Python signature: how a user's arguments become the operands and attributes of a call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from workbench.errors import WorkbenchError
from workbench.ir import Attrs, Call, Expr, Op
from workbench.ir.expr import written
from workbench.ops.parameters import Attribute, Operand, Types


@dataclass(frozen=True, slots=True, eq=False)
class Parameter:
    name: str
    kind: Operand | Attribute | Types
    default: Any
    variadic: bool
    keyword_only: bool


class CallableOp(Op):
    """Called as its implementation is, less the first parameter, it builds a call."""

    def __init__(self, name: str, implementation: Callable[..., Any], ignores: Mapping[str, str]) -> None:
        self.name, self.__name__ = name, name.rpartition(".")[2]
        self._ignores = ignores
        _, *declared = inspect.signature(implementation, eval_str=True).parameters.values()
        self.parameters = [
            Parameter(
                p.name,
                p.annotation.__metadata__[-1],
                p.default,
                p.kind is p.VAR_POSITIONAL,
                p.kind is p.KEYWORD_ONLY,
            )
            for p in declared
        ]
        self.operands = [p for p in self.parameters if isinstance(p.kind, Operand)]
        self._variadic = next((p for p in self.operands if p.variadic), None)
        self.types = next((p for p in self.parameters if isinstance(p.kind, Types)), None)
        self._valid_forms: set[tuple[object, ...]] = set()
        self.__signature__ = inspect.Signature([p.replace(annotation=p.empty) for p in declared])

    def __repr__(self) -> str:
        return f"R.{self.name}"

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        # `help` only shows the signature of what `inspect.isroutine` accepts, which any such descriptor is.
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Expr:
        return written(self.call(*args, **kwargs))

    def call(self, *args: Any, **kwargs: Any) -> Call:
        """The call as a node, which no open frame binds."""
        if self.types:
            kwargs = {
                self.types.name if key in Types.spellings else key: value for key, value in kwargs.items()
            }
        for key, value in self._ignores.items():
            if kwargs.get(key) == value:
                del kwargs[key]
        try:
            given = self._bind(args, kwargs)
        except TypeError as error:
            raise WorkbenchError(f"{self!r}{self.__signature__}: {error}") from None
        operands: list[Expr] = []
        attrs, types = {}, ()
        for parameter in self.parameters:
            value = given.get(parameter.name, () if parameter.variadic else parameter.default)
            if parameter.variadic:
                operands += [self._convert(parameter, item) for item in value]
            elif isinstance(parameter.kind, Attribute):
                attrs[parameter.name] = self._convert(parameter, value)
            elif isinstance(parameter.kind, Types):
                types = () if value is None else self._convert(parameter, value)
            elif value is not None or parameter.default is not None:
                operands.append(self._convert(parameter, value))
        return Call(self, tuple(operands), Attrs(attrs), types)

    def keywords(self, call: Call) -> dict[str, Any]:
        """The arguments of a call that are not operands."""
        return {**call.attrs, self.types.name: call.sinfo_args} if self.types else dict(call.attrs)

    def by_parameter(self, operands: Sequence[Any]) -> list[tuple[Parameter, Any]]:
        """Pair each of a call's operands with the parameter that it was given for."""
        parameters = list(self.operands)
        if variadic := self._variadic:
            position = parameters.index(variadic)
            parameters[position : position + 1] = [variadic] * (len(operands) - len(parameters) + 1)
        return list(zip(parameters, operands, strict=False))

    def needs_keyword(self, operand: Parameter) -> bool:
        """Whether an operand is passed by name, because it is keyword-only or follows an attribute."""
        return operand.keyword_only or self.parameters.index(operand) != self.operands.index(operand)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Mapping[str, Any]:
        """The arguments by name. `Signature.bind` is slow, so it checks each way of calling only once."""
        form = len(args), *kwargs
        if form in self._valid_forms:
            return dict(zip(self.__signature__.parameters, args, strict=False), **kwargs)
        given = self.__signature__.bind(*args, **kwargs).arguments
        if self._variadic is None:
            self._valid_forms.add(form)
        return given

    def _convert(self, parameter: Parameter, value: Any) -> Any:
        try:
            return parameter.kind.convert(value)
        except WorkbenchError as error:
            raise type(error)(f"{self!r}, argument `{parameter.name}`: {error.message}") from None
        except (TypeError, ValueError):
            raise WorkbenchError(
                f"{self!r}: `{parameter.name}` must be {parameter.kind.describes}, not {value!r}"
            ) from None
