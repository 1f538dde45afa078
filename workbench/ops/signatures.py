"""An operator's Python signature: how a user's arguments become the operands and attributes of a call."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from workbench.errors import WorkbenchError
from workbench.ir import NO_ATTRS, Attrs, Call, Expr, Op, StructInfo
from workbench.ir.expr import written
from workbench.ops.parameters import Attribute, Operand, Types


@dataclass(frozen=True, slots=True, eq=False)
class Parameter:
    name: str
    kind: Operand | Attribute | Types
    default: Any
    variadic: bool
    keyword_only: bool


class _Form(NamedTuple):
    """One way of calling an operator, worked out once because `Signature.bind` is slow."""

    sources: list[tuple[Parameter, int]]
    """Each argument's parameter, and its index among the positional ones, the keywords and `defaults`."""
    defaults: tuple[Any, ...]


_MOST_ARGUMENTS_REMEMBERED = 32


class CallableOp(Op):
    """Called as its implementation is, less the first parameter, it builds a call."""

    def __init__(self, name: str, implementation: Callable[..., Any], ignores: Mapping[str, str]) -> None:
        self.name, self.__name__ = name, name.rpartition(".")[2]
        self._ignores = dict(ignores)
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
        self._forms: dict[tuple[object, ...], _Form] = {}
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
        if self._ignores:
            for key, value in self._ignores.items():
                if kwargs.get(key) == value:
                    del kwargs[key]
        sources, defaults = self._forms.get((len(args), *kwargs)) or self._form(len(args), list(kwargs))
        values = (*args, *kwargs.values(), *defaults)
        operands: list[Expr] = []
        attrs: dict[str, Any] = {}
        types: tuple[StructInfo, ...] = ()
        for parameter, index in sources:
            kind, value = parameter.kind, values[index]
            try:
                if isinstance(kind, Operand):
                    if value is not None or parameter.default is not None:
                        operands.append(kind.convert(value))
                elif isinstance(kind, Attribute):
                    attrs[parameter.name] = kind.convert(value)
                elif value is not None:
                    types = kind.convert(value)
            except WorkbenchError as error:
                raise type(error)(f"{self!r}, argument `{parameter.name}`: {error.message}") from None
            except (TypeError, ValueError):
                raise WorkbenchError(
                    f"{self!r}: `{parameter.name}` must be {kind.describes}, not {value!r}"
                ) from None
        return Call(self, tuple(operands), Attrs(attrs) if attrs else NO_ATTRS, types)

    def keywords(self, call: Call) -> dict[str, Any]:
        """The arguments of a call that are not operands."""
        attrs = dict(call.attrs.items())
        return {**attrs, self.types.name: call.sinfo_args} if self.types else attrs

    def by_parameter(self, operands: Sequence[Any]) -> list[tuple[Parameter, Any]]:
        """Pair each of a call's operands with the parameter that it was given for."""
        parameters = self.operands
        if variadic := self._variadic:
            parameters = list(parameters)
            position = parameters.index(variadic)
            parameters[position : position + 1] = [variadic] * (len(operands) - len(parameters) + 1)
        return list(zip(parameters, operands, strict=False))

    def needs_keyword(self, operand: Parameter) -> bool:
        """Whether an operand is passed by name, because it is keyword-only or follows an attribute."""
        return operand.keyword_only or self.parameters.index(operand) != self.operands.index(operand)

    def _form(self, positional: int, keywords: list[str]) -> _Form:
        indices = {keyword: positional + index for index, keyword in enumerate(keywords)}
        try:
            given = self.__signature__.bind(*range(positional), **indices).arguments
        except TypeError as error:
            raise WorkbenchError(f"{self!r}{self.__signature__}: {error}") from None
        sources: list[tuple[Parameter, int]] = []
        defaults: list[Any] = []
        for parameter in self.parameters:
            if parameter.variadic:
                sources += [(parameter, index) for index in given.get(parameter.name, ())]
            elif parameter.name in given:
                sources.append((parameter, given[parameter.name]))
            else:
                sources.append((parameter, positional + len(keywords) + len(defaults)))
                defaults.append(parameter.default)
        form = _Form(sources, tuple(defaults))
        if positional <= _MOST_ARGUMENTS_REMEMBERED:
            self._forms[positional, *keywords] = form
        return form
