"""Declaring an operator, once.

    @operator("nn.softmax", infer=like_input, factors=whole_along_axis)
    def softmax(xp: Backend, data: Tensor, axis: Int = -1) -> Array:
        ...

The function is the implementation, and its signature after `xp` is that of `R.nn.softmax`. Printing,
parsing, execution, sharding and the reference page all derive from the declaration.

A rule takes the operands by position, as `workbench.ops.parameters` says, and by keyword whichever
attributes it names. A factor rule may also name `tensors`, every tensor operand, and `out`, the sizes of
each result. It is only asked when every rank is known.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias, TypeVar

from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    Call,
    Constant,
    DTensorStructInfo,
    Expr,
    Op,
    Placement,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.expr import written
from workbench.ir.relations import map_leaves
from workbench.ops.answers import remembered
from workbench.ops.backend import Backend
from workbench.ops.factors import Factors
from workbench.ops.operands import Operands, label, unknown_sizes
from workbench.ops.parameters import Attribute, Operand, Types, itself
from workbench.symbolic import Dim, product, simplify
from workbench.symbolic.branching import writing_kernel

Rule = TypeVar("Rule", bound=Callable[..., Any])

Memory: TypeAlias = Literal["value", "view", "allocates", "writes", "kills"]
"""What an operator has to do with memory. Most just make a value. A view is its first operand's bytes, so
it keeps them alive. What allocates gives new memory each time, so two such calls never merge. What
writes changes its operands' bytes, and what kills ends its operand's variable."""

composites: dict[str, Callable[..., Expr]] = {}
"""Functions of `R` that are written in terms of operators and have no node of their own."""


@dataclass(frozen=True, slots=True, eq=False)
class Parameter:
    name: str
    kind: Operand | Attribute | Types
    default: Any
    variadic: bool
    keyword_only: bool


class Operator(Op):
    """A declared operator. Calling it builds a call."""

    def __init__(
        self,
        name: str,
        implementation: Callable[..., Any],
        infer: Callable[..., StructInfo],
        factors: Callable[..., Factors] | None,
        settle: Callable[[Call], Call] | None,
        result_shape: str | None,
        pure: bool,
        on_host: bool,
        per_device: bool,
        collective: str | None,
        memory: Memory,
    ) -> None:
        self.name = name
        self.result_shape = result_shape
        self.pure = pure
        self.on_host = on_host
        self.collective = collective
        self.per_device = per_device or collective is not None
        self.memory = memory
        self.loop_nest: Callable[..., Any] | None = None
        self.count_rule: Callable[..., Dim] | None = None
        self.kernel_name = name.rpartition(".")[2]
        self.builtin_lowering: Callable[[Call], Expr] | None = None
        self.literals: Callable[[Call], Sequence[Constant]] = lambda call: ()
        self.implementation = self.jax_implementation = implementation
        self.infer_rule, self.factor_rule, self._settle = infer, factors, settle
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
        # A user's rule may read the variables of their notebook, so it is asked every time.
        self._is_remembered = (
            str(implementation.__module__).startswith("workbench.")
            and self.types is None
            and all(getattr(p.kind, "read", None) is not itself for p in self.operands)
        )
        self._valid_forms: set[tuple[object, ...]] = set()
        self.__doc__ = implementation.__doc__
        self.__signature__ = inspect.Signature([p.replace(annotation=p.empty) for p in declared])

    def __repr__(self) -> str:
        return f"R.{self.name}"

    def on_jax(self, implementation: Rule) -> Rule:
        """Register a second implementation, for where JAX and NumPy part ways."""
        self.jax_implementation = implementation
        return implementation

    def run(self, xp: Backend, *args: Any, **keywords: Any) -> Any:
        """Compute on arrays, with the implementation that suits `xp`."""
        return (self.implementation if xp.lax is None else self.jax_implementation)(xp, *args, **keywords)

    def as_loop_nest(self, rule: Rule) -> Rule:
        """Register what `LegalizeOps` makes of a call: the result as index expressions over the operands.

            @double.as_loop_nest
            def _(x):
                return te.compute(x.shape, lambda *at: x[at] * 2)

        The rule takes the operands by position: a `te.Tensor` for a tensor, an expression for a scalar, and
        a tuple for a tuple or a shape. By keyword it takes whichever attributes it names, and `out`, which
        has the result's `shape` and `dtype`, or is a tuple of such. It returns a tensor for each result, or
        None to leave the call as it is. It is only asked when every shape and dtype is known.
        """
        self.loop_nest = rule
        return rule

    def index_expressions(self, call: Call, operands: Sequence[Any], out: Any) -> Any:
        """What the loop-nest rule makes of a call. None if it declines, or if there is no rule."""
        with writing_kernel():
            return self.loop_nest and _ask(self.loop_nest, operands, {**self.keywords(call), "out": out})

    def counted_by(self, rule: Rule) -> Rule:
        """Register how many arithmetic operations a call makes, if not one for each element of its result.

        The rule takes what a factor rule does. A multiplication and an addition count as two.
        """
        self.count_rule = rule
        return rule

    def operations(self, call: Call, result: StructInfo) -> "Dim | None":
        """How many arithmetic operations a call makes. None if a size is not known."""
        operands = Operands()
        arguments = self._read(call, operands)
        results = [whole for leaf in leaves(result) if (whole := tensor_of(leaf))]
        out = [x.dims for x in results if x.dims is not None]
        if len(out) < len(results) or not all(x.lists_sizes for x in operands.tensors):
            return None
        if self.count_rule is None:
            return product(out[0]) if out else 0
        keywords = {**self.keywords(call), "tensors": operands.tensors, "out": out}
        return simplify(_ask(self.count_rule, arguments, keywords))

    def as_builtin(self, rule: Rule) -> Rule:
        """Register what `LowerRuntimeBuiltin` makes of a call: `rule(call)` gives its replacement."""
        self.builtin_lowering = rule
        return rule

    def with_literals(self, rule: Rule) -> Rule:
        """Register which constants among a call's operands XLA should know the values of: `rule(call)`.

        Any other is an argument, which keeps XLA from regrouping arithmetic in ways that round differently.
        """
        self.literals = rule
        return rule

    def __call__(self, *args: Any, **kwargs: Any) -> Expr:
        return written(self.call(*args, **kwargs))

    def call(self, *args: Any, **kwargs: Any) -> Call:
        """The call as a node, which no open frame binds."""
        if self.types:
            kwargs = {
                self.types.name if key in Types.spellings else key: value for key, value in kwargs.items()
            }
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

    def settle(self, call: Call) -> Call:
        """`call` with whatever depends on its operands' struct info filled in, such as a -1 in a shape."""
        try:
            return call if self._settle is None else self._settle(call)
        except WorkbenchError as error:
            raise self._explain(error, call) from None

    def infer(self, call: Call) -> StructInfo:
        return remembered(self._infer, call) if self._is_remembered else self._infer(call)

    def _infer(self, call: Call) -> StructInfo:
        if (settled := self.settle(call)) is not call:
            return settled.struct_info
        operands = Operands()
        try:
            arguments = self._read(call, operands)
            result = map_leaves(_ask(self.infer_rule, arguments, self.keywords(call)), operands.complete)
            result = self._with_shape_variable(call, result)
            if (mesh := operands.mesh()) is None:
                return result
        except WorkbenchError as error:
            raise self._explain(error, call) from None
        factors = self.factors(call, result)
        placements = iter(factors.result_placements(mesh, operands.placements()) if factors else ())

        def spread(leaf: StructInfo) -> StructInfo:
            if not isinstance(leaf, TensorStructInfo):
                return leaf
            return DTensorStructInfo(leaf, mesh, next(placements, None) or Placement.replicated(mesh))

        return map_leaves(result, spread)

    def factors(self, call: Call, result: StructInfo) -> Factors | None:
        """Which dimensions of this call move together. None if they must all be whole."""
        if self.factor_rule is None:
            return None
        operands = Operands()
        arguments = self._read(call, operands)
        results = [whole for leaf in leaves(result) if (whole := tensor_of(leaf))]
        if any(x.ndim < 0 for x in operands.tensors) or any(x.ndim < 0 for x in results):
            return None
        out = [x.dims if x.dims is not None else unknown_sizes(x.ndim) for x in results]
        keywords = {**self.keywords(call), "tensors": operands.tensors, "out": out}
        factors: Factors = _ask(self.factor_rule, arguments, keywords)
        ranks = [[len(labels) for labels in each] for each in (factors.operands, factors.results)]
        tensors = [x for x in operands.tensors if not isinstance(x.struct_info, PrimStructInfo)]
        if ranks != (wanted := [[x.ndim for x in each] for each in (tensors, results)]):
            raise WorkbenchError(f"{self!r}: its factors have the ranks {ranks}, and its tensors {wanted}")
        return factors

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

    def _with_shape_variable(self, call: Call, result: StructInfo) -> StructInfo:
        """A rule sees a shape of unknown rank as None, so it cannot hand the variable on by itself."""
        if self.result_shape is not None and isinstance(result, TensorStructInfo) and result.ndim < 0:
            for parameter, arg in self.by_parameter(call.args):
                if parameter.name == self.result_shape and isinstance(arg, Var):
                    return TensorStructInfo(arg, result.dtype, result.vdevice)
        return result

    def _read(self, call: Call, operands: Operands) -> list[Any]:
        return [
            parameter.kind.read(operands, arg, label(arg, position))  # type: ignore[union-attr]
            for position, (parameter, arg) in enumerate(self.by_parameter(call.args))
        ]

    def _convert(self, parameter: Parameter, value: Any) -> Any:
        try:
            return parameter.kind.convert(value)
        except WorkbenchError as error:
            raise type(error)(f"{self!r}, argument `{parameter.name}`: {error.message}") from None
        except (TypeError, ValueError):
            raise WorkbenchError(
                f"{self!r}: `{parameter.name}` must be {parameter.kind.describes}, not {value!r}"
            ) from None

    def _explain(self, error: WorkbenchError, call: Call) -> WorkbenchError:
        """The rule's complaint, followed by each operand's struct info."""
        rows = {label(arg, position).strip("`"): arg.struct_info for position, arg in enumerate(call.args)}
        listing = "".join(f"\n  {name}: {struct_info}" for name, struct_info in rows.items())
        return type(error)(f"{self!r}: {error.message}{listing}")


@cache
def _keywords_of(rule: Callable[..., Any]) -> list[str]:
    return [p.name for p in inspect.signature(rule).parameters.values() if p.kind is p.KEYWORD_ONLY]


def _ask(rule: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    return rule(*arguments, **{name: keywords[name] for name in _keywords_of(rule) if name in keywords})


def operator(
    name: str,
    *,
    infer: Callable[..., StructInfo],
    factors: Callable[..., Factors] | None = None,
    settle: Callable[[Call], Call] | None = None,
    result_shape: str | None = None,
    pure: bool = True,
    on_host: bool = False,
    per_device: bool = False,
    collective: str | None = None,
    memory: Memory = "value",
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare `R.<name>`.

    `settle` returns its argument when there is nothing to fill in. An operator is `on_host` if it needs
    its operands' values to know its result's shape; it then runs on NumPy, between compiled segments, as
    impure operators do. One that is `per_device` depends on which device of a mesh runs it, and a
    `collective` also communicates, in the way that it names.
    `result_shape` names the operand, if there is one, whose value is the shape of the result.
    """

    def declare(implementation: Callable[..., Any]) -> Operator:
        needs_host = on_host or (not pure and memory == "value")
        declared = Operator(
            name,
            implementation,
            infer,
            factors,
            settle,
            result_shape,
            pure,
            needs_host,
            per_device,
            collective,
            memory,
        )
        existing = Op.registry.get(name)
        # Re-running the cell that declares an operator is fine; taking another module's name is not.
        if isinstance(existing, Operator) and existing.implementation.__module__ != implementation.__module__:
            raise WorkbenchError(f"R.{name} is already declared, in {existing.implementation.__module__}")
        Op.registry[name] = declared
        return declared

    return declare


def composite(name: str) -> Callable[[Rule], Rule]:
    """Declare `R.<name>` as shorthand for other operators."""

    def declare(function: Rule) -> Rule:
        composites[name] = function
        return function

    return declare
