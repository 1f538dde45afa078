"""Declaring an operator, once, with all of its rules.

    @operator("flip", infer=like_input_along_axis, factors=whole_along_axis, flops=free)
    def flip(xp: Backend, data: Tensor, axis: Int) -> Array:
        return xp.flip(data, axis)

    @flip.as_loop_nest
    def _flip_nest(data: te.Tensor, *, axis: int) -> te.Tensor: ...

The function is the implementation, and its signature after `xp` is that of `R.flip`. Printing, parsing and
the reference page derive from that. The keywords give the rules that describe a call: type inference,
sharding factors and cost. Decorators give the rules that translate one: `on_jax`, `as_loop_nest`,
`as_builtin`, `decomposed_by`, `partitioned_by` and `differentiated_by`.

An inference, factor, cost or loop-nest rule takes the operands by position, as `workbench.ops.parameters`
says, and the other rules take the call. By keyword, a rule takes the attributes that it names, or all of them
as `**attributes`. A factor or cost rule may also name `tensors`, every tensor operand, and `out`, the sizes
of each result. A factor rule is only called when every rank is known, and a cost rule when every size is.
"""

import inspect
import linecache
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache
from numbers import Integral
from typing import Any, Literal, TypeAlias, TypeVar

from workbench.errors import Location, WorkbenchError, source_name
from workbench.ir import (
    NO_ATTRS,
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
from workbench.ir.relations import contradiction, map_leaves
from workbench.ops.backend import Backend
from workbench.ops.domains import Domain
from workbench.ops.factors import REDUCTIONS, Factors, pointwise
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, can_have_gradient, is_empty, with_stated_sizes, zero_gradient
from workbench.ops.inference_cache import cached_inference
from workbench.ops.operands import Operands, is_known, label, unknown_sizes
from workbench.ops.parameters import itself
from workbench.ops.signatures import CallableOp
from workbench.symbolic import Dim, PrimExpr, as_dim, simplify
from workbench.symbolic.branching import writing_kernel

Rule = TypeVar("Rule", bound=Callable[..., Any])

Memory: TypeAlias = Literal["value", "view", "allocates", "writes", "kills"]
"""What an operator has to do with memory. Most just make a value. A view is its first operand's bytes, so
it keeps them alive. What allocates gives new memory each time, so two such calls never merge. What
writes changes its operands' bytes, and what kills ends its operand's variable."""

Linearity: TypeAlias = Literal["jointly", "separately", "first"]
"""In which tensor operands an operator is linear: in all of them at once, as a sum is, in each while the
others are fixed, as a product is, or only in the first, as a quotient is. Partial sums pass through these."""

FusionKind: TypeAlias = Literal[
    "bitcast", "elementwise", "injective", "gather", "fill", "reduction", "product", "update", "opaque"
]
"""How a compiler can fuse an operator with its neighbours. A bitcast only gives its operand another shape. An
element of an injective result comes from one element of an operand, and in a gather, data says which. A fill
reads only its operands' shapes. A reduction can take in the elementwise work on both sides of it. A product
reads its operands many times, so it takes in only what is cheap to repeat. An update changes a part of its
first operand to the values in its last."""

SHARDED_ALREADY = "it is part of a sharded program. Take the gradient before sharding."
"""Why the operators that only the distributed passes write are `not_differentiable`."""

composites: dict[str, Callable[..., Expr]] = {}
"""Functions of `R` that are written in terms of operators and have no node of their own."""


class Operator(CallableOp):
    """A declared operator, with its rules. Calling it builds a call."""

    def __init__(
        self,
        name: str,
        implementation: Callable[..., Any],
        *,
        infer: Callable[..., StructInfo],
        factors: Callable[..., Factors] | None = None,
        flops: Callable[..., "Dim | None"] | None = None,
        settle: Callable[[Call], Call] | None = None,
        literals: Callable[[Call], Sequence[Constant]] = lambda call: (),
        result_shape: str | None = None,
        kernel_name: str | None = None,
        ignores: Mapping[str, str] = NO_ATTRS,
        doc: str | None = None,
        pure: bool = True,
        on_host: bool = False,
        overstated: bool = False,
        per_device: bool = False,
        collective: str | None = None,
        linear: Linearity | None = None,
        memory: Memory = "value",
        fusion: FusionKind | None = None,
        scratch: Callable[..., "Dim | None"] | None = None,
    ) -> None:
        super().__init__(name, implementation, ignores)
        self.kernel_name, self.result_shape = kernel_name or self.__name__, result_shape
        self.pure, self.memory, self.collective, self.overstated = pure, memory, collective, overstated
        self.on_host = on_host or (not pure and memory == "value")
        self.per_device = per_device or collective is not None
        self.implementation = self.jax_implementation = implementation
        self.infer_rule, self.factor_rule, self.flops_rule = infer, factors, flops
        self._settle, self.literals, self.linear = settle, literals, linear
        self.scratch_rule, self._fusion = scratch, fusion
        self.partition_rule: Callable[..., Expr | None] | None = None
        self.loop_nest_rule: Callable[..., Any] | None = None
        self.builtin_rule: Callable[..., Expr] | None = None
        self.decomposition_rule: Callable[..., Expr | None] | None = None
        self.gradient_rule: Callable[..., Sequence[Expr | None]] | None = None
        self.why_not_differentiable: str | None = None
        if not pure or memory not in ("value", "view"):
            self.not_differentiable("it has effects")
        elif self.per_device:
            self.not_differentiable(SHARDED_ALREADY)
        self.domain_rule: Callable[..., Mapping[str, Domain | Sequence[Domain]]] | None = None
        self.is_built_in = str(implementation.__module__).startswith("workbench.")
        """Whether the workbench declares it, and not a user."""
        # A user's rule may read the variables of their notebook, so its results are not cached.
        self._is_cached = (
            self.is_built_in
            and self.types is None
            and all(getattr(p.kind, "read", None) is not itself for p in self.operands)
        )
        self.__doc__ = doc or implementation.__doc__

    # Registering rules

    def counted_by(self, rule: Rule) -> Rule:
        """Register the cost rule, as `flops=` does. It returns the number of arithmetic operations."""
        self.flops_rule = rule
        return rule

    def on_jax(self, implementation: Rule) -> Rule:
        """Register a second implementation, for where JAX and NumPy part ways."""
        self.jax_implementation = implementation
        return implementation

    def as_loop_nest(self, rule: Rule) -> Rule:
        """Register what `LegalizeOps` makes of a call: the result as index expressions over the operands.

        The rule gets a `te.Tensor` for a tensor, an expression for a scalar, and a tuple for a tuple or a
        shape. Its `out` has the result's `shape` and `dtype`, or is a tuple of such. It returns a tensor for
        each result, or None to keep the call. It is only called when all shapes and dtypes are known.
        """
        self.loop_nest_rule = rule
        return rule

    def as_builtin(self, rule: Rule) -> Rule:
        """Register what `LowerRuntimeBuiltin` makes of a call: `rule(call)` gives its replacement."""
        self.builtin_rule = rule
        return rule

    def decomposed_by(self, rule: Rule) -> Rule:
        """Register what `DecomposeOpsForInference` makes of a call: `rule(call)`, or None to keep it."""
        self.decomposition_rule = rule
        return rule

    def partitioned_by(self, rule: Rule) -> Rule:
        """Register what one device computes when a factor that `needs_rule` is split.

        `rule(call, split)` gets the call on local shards and a `Partition`. It returns the result's shard as
        a Relax expression, which is partial if the factors name a `reduction`, or None to decline the split.
        """
        self.partition_rule = rule
        return rule

    def differentiated_by(self, rule: Rule) -> Rule:
        """Register the gradient rule, which is a vector-Jacobian product written in Relax operators.

        `rule(call, result, result_grad)` returns a list with the gradient of each operand. An entry has its
        operand's struct info. It is None if the gradient is zero, or if there is none, as for an index.
        """
        self.gradient_rule = rule
        return rule

    def not_differentiable(self, reason: str) -> None:
        """Declare that it has no gradient rule on purpose. Asking for its gradient then gives the reason."""
        self.why_not_differentiable = reason

    def takes_values_in(self, rule: Rule) -> Rule:
        """Register which values suit the operands, for the inputs that a trace makes up.

        The rule returns a `Domain` by parameter name, or a list of them for a tuple. It is only called when
        every rank is known. An operator with a loop nest needs no such rule, since the nest shows the same.
        """
        self.domain_rule = rule
        return rule

    # Applying rules

    def settle(self, call: Call) -> Call:
        """`call` with whatever depends on its operands' struct info filled in, such as a -1 in a shape."""
        try:
            return call if self._settle is None else self._settle(call)
        except WorkbenchError as error:
            raise self._explain(error, call) from None

    def infer(self, call: Call) -> StructInfo:
        return cached_inference(self._infer, call) if self._is_cached else self._infer(call)

    def _infer(self, call: Call) -> StructInfo:
        if (settled := self.settle(call)) is not call:
            return settled.struct_info
        operands = Operands()
        try:
            inferred = self._apply(self.infer_rule, call, self._read(call, operands))
            self._require(self.infer_rule, inferred, StructInfo, "struct info")
            result = map_leaves(inferred, operands.complete)
            result = self._with_shape_variable(call, result)
            if (mesh := operands.mesh()) is None:
                return result
        except WorkbenchError as error:
            raise self._explain(error, call) from None
        factors = self.factors(call, result)
        placements = iter(factors.result_placements(mesh, operands.placements()) if factors else ())

        def sharded(leaf: StructInfo) -> StructInfo:
            if not isinstance(leaf, TensorStructInfo):
                return leaf
            return DTensorStructInfo(leaf, mesh, next(placements, None) or Placement.replicated(mesh))

        return map_leaves(result, sharded)

    def factors(self, call: Call, result: StructInfo) -> Factors | None:
        """Which dimensions of this call move together. None if no dimension can be split."""
        if self.factor_rule is None:
            return None
        operands = Operands()
        arguments = self._read(call, operands)
        results = _tensors_in(result)
        if any(x.ndim < 0 for x in operands.tensors) or any(x.ndim < 0 for x in results):
            return None
        out = [x.dims if x.dims is not None else unknown_sizes(x.ndim) for x in results]
        factors: Factors = self._apply(self.factor_rule, call, arguments, tensors=operands.tensors, out=out)
        self._require(self.factor_rule, factors, Factors, "Factors")
        if factors.reduction not in (None, *REDUCTIONS):
            message = f"{self!r}: `reduction` must be None or one of {REDUCTIONS}, not {factors.reduction!r}"
            raise _blame(self.factor_rule, message)
        ranks = [[len(labels) for labels in each] for each in (factors.operands, factors.results)]
        tensors = [x for x in operands.tensors if not isinstance(x.struct_info, PrimStructInfo)]
        if ranks != (wanted := [[x.ndim for x in each] for each in (tensors, results)]):
            message = f"{self!r}: its factors have the ranks {ranks}, and its tensors {wanted}"
            raise _blame(self.factor_rule, message)
        if (factors.needs_rule or factors.major_of) and self.partition_rule is None:
            message = f"{self!r}: its factors need a partition rule. Give it one with `partitioned_by`."
            raise _blame(self.factor_rule, message)
        if unsized := [major for major in factors.major_of if major not in factors.sizes]:
            raise _blame(self.factor_rule, f"{self!r}: `sizes` must give the size of {unsized[0]!r}")
        return factors

    def operations(self, call: Call, result: StructInfo) -> "Dim | None":
        """How many arithmetic operations a call makes. None if the cost or a size is not known."""
        return self.flops_rule and self._cost(self.flops_rule, call, result)

    def scratch(self, call: Call, result: StructInfo) -> "Dim | None":
        """The bytes that a call needs while it runs, besides its operands and results."""
        return self._cost(self.scratch_rule, call, result) if self.scratch_rule else 0

    def _cost(self, rule: Callable[..., "Dim | None"], call: Call, result: StructInfo) -> "Dim | None":
        operands = Operands()
        arguments, out = self._read(call, operands), [x.dims for x in _tensors_in(result)]
        if None in out or not all(x.lists_sizes for x in operands.tensors):
            return None
        count = self._apply(rule, call, arguments, tensors=operands.tensors, out=out)
        self._require(rule, count, Integral | PrimExpr | None, "an integer, a size or None")
        if isinstance(count, Integral) and count < 0:
            raise _blame(rule, f"{self!r}: a cost cannot be negative, and this one is {count}")
        return simplify(size) if count is not None and is_known(size := as_dim(count)) else None

    @property
    def fusion(self) -> FusionKind:
        """As declared. Otherwise pointwise factors make it elementwise, and doing no arithmetic injective."""
        if self.on_host or self.collective or self.memory != "value":
            return "opaque"
        if self._fusion:
            return self._fusion
        if self.factor_rule is pointwise:
            return "elementwise"
        return "injective" if self.flops_rule is free else "opaque"

    def domains(self, call: Call) -> list[tuple[Expr, Domain | Sequence[Domain]]]:
        """The operands that not every value suits, each with the values that do."""
        operands = Operands()
        arguments = self._read(call, operands)
        if self.domain_rule is None or any(x.ndim < 0 for x in operands.tensors):
            return []
        named = self._apply(self.domain_rule, call, arguments)
        return [(arg, named[p.name]) for p, arg in self.by_parameter(call.args) if p.name in named]

    def run(self, xp: Backend, *args: Any, **keywords: Any) -> Any:
        """Compute on arrays, with the implementation that suits `xp`."""
        return (self.implementation if xp.lax is None else self.jax_implementation)(xp, *args, **keywords)

    def legalize(self, call: Call, operands: Sequence[Any], out: Any) -> Any:
        """What the loop-nest rule makes of a call. None if it declines, or if there is no rule."""
        with writing_kernel():
            return self.loop_nest_rule and self._apply(self.loop_nest_rule, call, operands, out=out)

    def decomposition(self, call: Call) -> Expr | None:
        """The call in simpler operators. None if the rule declines, or if there is no rule."""
        rule = self.decomposition_rule
        parts: Expr | None = rule and self._apply(rule, call, [call])
        if rule and parts is not None:
            self._require_type(rule, parts, call, "the decomposition")
        return parts

    def builtin(self, call: Call) -> Expr:
        """The call in the virtual machine's builtins, for an operator that has that rule."""
        assert self.builtin_rule is not None
        lowered: Expr = self._apply(self.builtin_rule, call, [call])
        self._require(self.builtin_rule, lowered, Expr, "a Relax expression")
        return lowered

    @property
    def has_zero_gradient(self) -> bool:
        """Whether no gradient flows through any call of it. That is not the same as having no rule."""
        return self.gradient_rule is zero_gradient

    def gradient(self, call: Call, result: Expr, result_grad: Expr) -> Gradients:
        """The gradient of each operand of a call, given the call's value and the gradient of that."""
        if (rule := self.gradient_rule) is None:
            if reason := self.why_not_differentiable:
                raise WorkbenchError(f"{self!r} has no gradient rule, because {reason}")
            raise WorkbenchError(f"{self!r} has no gradient rule. Give it one with `differentiated_by`.")
        if not any(map(can_have_gradient, call.args)) or not can_have_gradient(result) or is_empty(result):
            return zero_gradient(call, result, result_grad)
        try:
            gradients = self._apply(rule, call, [call, result, result_grad])
        except WorkbenchError as error:
            raise self._explain(error, call) from None
        if not isinstance(gradients, list | tuple) or len(gradients) != len(call.args):
            wanted = f"a list with an entry for each of {len(call.args)} operands"
            raise _blame(rule, f"{self!r}: the rule must return {wanted}")
        checked: Gradients = [None] * len(gradients)
        for position, (arg, gradient) in enumerate(zip(call.args, gradients, strict=True)):
            if gradient is not None and can_have_gradient(arg):
                self._require_type(rule, gradient, arg, f"the gradient of {label(arg, position)}")
                checked[position] = with_stated_sizes(gradient, arg)
        return checked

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

    def _apply(self, rule: Callable[..., Any], call: Call, arguments: Sequence[Any], **extras: Any) -> Any:
        """Call a rule with the operands, and with those of the attributes and `extras` that it takes."""
        names, required, takes_all = _keywords_of(rule, len(arguments))
        offered = self.keywords(call) | extras
        named = {name: offered[name] for name in names if name in offered}
        try:
            if not (unknown := [name for name in required if name not in offered]):
                return rule(*arguments, **({**call.attrs, **named} if takes_all else named))
            problem = f"it has no attribute {unknown[0]!r}"
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # the rule ran, and raised it
                raise
            problem = str(error)
        listed = ", ".join(offered) or "nothing"
        raise _blame(rule, f"{self!r}: {problem}. By keyword, this rule can take {listed}.")

    def _require(self, rule: Callable[..., Any], returned: object, kind: Any, wanted: str) -> None:
        if not isinstance(returned, kind):
            raise _blame(rule, f"{self!r}: the rule must return {wanted}, not {returned!r}")

    def _require_type(self, rule: Callable[..., Any], returned: Expr, like: Expr, what: str) -> None:
        self._require(rule, returned, Expr, f"a Relax expression as {what}")
        if reason := contradiction(like.struct_info, returned.struct_info):
            raise _blame(rule, f"{self!r}: {what} must be {like.struct_info}, but {reason}")

    def _explain(self, error: WorkbenchError, call: Call) -> WorkbenchError:
        """The rule's complaint, followed by each operand's struct info."""
        rows = {label(arg, position).strip("`"): arg.struct_info for position, arg in enumerate(call.args)}
        listing = "".join(f"\n  {name}: {struct_info}" for name, struct_info in rows.items())
        message = error.message.removeprefix(f"{self!r}: ")
        return type(error)(f"{self!r}: {message}{listing}", error.location)


def spelling_hint(name: str) -> str:
    """A sentence that names the operator which `R.<name>` may be a misspelling of, or nothing."""
    names = [*Op.registry, *composites]
    moved = [known for known in names if known.endswith("." + name.rpartition(".")[2])]
    similar = moved or get_close_matches(name, names, n=1, cutoff=0.75)
    return f" Did you mean R.{similar[0]}?" if similar else ""


def _tensors_in(result: StructInfo) -> list[TensorStructInfo]:
    return [tensor for leaf in leaves(result) if (tensor := tensor_of(leaf))]


@cache
def _keywords_of(rule: Callable[..., Any], given: int) -> tuple[list[str], list[str], bool]:
    """The parameters that `given` arguments leave, those that must be offered, and whether it has `**`.

    A default must not hide a misspelt attribute in a user's rule. Built-in rules use defaults to serve
    several operators, and a `partial` uses them for what it has bound.
    """
    parameters = list(inspect.signature(rule).parameters.values())
    keyword_only = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    unfilled = [p.name for p in parameters[given:] if p.kind is p.POSITIONAL_OR_KEYWORD]
    required = keyword_only if _is_users(rule) else []
    return unfilled + keyword_only, required, any(p.kind is p.VAR_KEYWORD for p in parameters)


def _is_users(rule: Callable[..., Any]) -> bool:
    return hasattr(rule, "__code__") and not str(rule.__module__).startswith("workbench.")


def _blame(rule: Callable[..., Any], message: str) -> WorkbenchError:
    """An error that points at the definition of a user's rule."""
    if not _is_users(rule):
        return WorkbenchError(message)
    code = rule.__code__
    text = linecache.getline(code.co_filename, code.co_firstlineno).rstrip()
    return WorkbenchError(message, Location(source_name(code.co_filename), code.co_firstlineno, text))


def operator(name: str, **properties: Any) -> Callable[[Callable[..., Any]], Operator]:
    """Declare `R.<name>`. The keywords are those of `Operator`. A built-in operator must give `flops`.

    `settle` fills in what depends on the operands' struct info, and returns its argument if nothing does.
    `literals` picks the constant operands whose values XLA should see. Any other constant is an argument,
    which keeps XLA from regrouping arithmetic in ways that round differently. `result_shape` names the
    operand whose value is the shape of the result, and `kernel_name` is TVM's name for the kernel. `ignores`
    gives the keywords that TVM prints although the operator does not take them, each with its one value.
    `scratch` is a cost rule for the bytes that a call needs besides its operands and results.

    An operator is `on_host` if its result's shape depends on its operands' values. It then runs on NumPy,
    between compiled segments, as impure operators do. One that is `per_device` depends on which device of
    a mesh runs it, and a `collective` also communicates, in the way that it names. An operator is
    `overstated` if TVM's type for its result has an upper bound as a size. The parser ignores that type.
    """

    def declare(implementation: Callable[..., Any]) -> Operator:
        declared = Operator(name, implementation, **properties)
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
