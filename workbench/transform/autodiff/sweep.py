"""The reverse sweep over one scope: from the gradient of its result to those of its inputs.

The forward bindings keep their variables, and the backward bindings are emitted beside them into a scratch
builder. The caller then assembles the two lists: as one function, as two, or as a branch.
"""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Protocol

from workbench.analysis import children, impure_call, uses
from workbench.analysis.training import ADJOINT, BACKWARD_CALL, FORWARD_CALL, GRADIENT, PhaseKind, origin_in
from workbench.analysis.usage import child_scopes
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.blame import blaming
from workbench.builder.substitution import Copier
from workbench.errors import UnsupportedError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    Origin,
    SeqExpr,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from workbench.ir.relations import implies, mentioned
from workbench.ops import Operator
from workbench.ops.gradients import fields_of, is_zeros, zeros_of
from workbench.ops.marks import end_checkpoint, start_checkpoint
from workbench.transform.autodiff.activity import (
    Activity,
    Leaf,
    Path,
    called_name,
    leaves_of,
    operand_leaves,
    part_of,
    paths_among,
    sources,
)
from workbench.transform.autodiff.assembly import as_scope, needed, with_own_origins
from workbench.transform.autodiff.residuals import Recomputation, Residuals, operands


@dataclass(frozen=True, slots=True)
class Derivative:
    """A function, differentiated.

    `forward` returns the result and then the residuals. It is None if there are none. `backward` takes its
    `inputs`, and then the gradient of each of `targets`. It returns those of `gradients`.
    """

    forward: GlobalVar | None
    residuals: Sequence[str]
    backward: GlobalVar
    inputs: Sequence[int]
    """Positions in one list of the arguments, the result and the residuals."""
    targets: Sequence[Path]
    gradients: Sequence[Path]
    """Paths into the tuple of the arguments."""


class Context(Protocol):
    original: IRModule
    module: ModuleBuilder
    activity: Activity
    recomputation: Recomputation

    def derivative(self, name: str, arguments: frozenset[Path], targets: frozenset[Path]) -> Derivative: ...


@dataclass(frozen=True, slots=True)
class _SplitCall:
    derivative: Derivative
    whole: Binding
    """The call as it was."""
    residuals: Sequence[Var]


class ReverseSweep:
    def __init__(
        self,
        context: Context,
        scope: SeqExpr,
        inputs: Set[Leaf],
        seeds: Mapping[Path, Expr],
        *,
        is_callee: bool = False,
        is_replayed: bool = False,
    ) -> None:
        """`seeds` are the gradients of parts of the result. A scope `is_replayed` in a backward pass."""
        self._context = context
        self._kind: PhaseKind = "recomputed" if is_replayed else "forward"
        self._active = context.activity.active(scope, inputs, seeds)
        self._builder = builder = FunctionBuilder(context.module, Header(is_pure=False), strict=False)
        self._adjoints: dict[Leaf, Expr] = {}
        self._calls: dict[Var, _SplitCall] = {}
        self._given = {binding.var for binding in scope.bindings}
        context.recomputation.add_marked(scope.bindings)
        steps = [self._forward_copy(binding) for binding in scope.bindings]
        forward = [each for step in steps for each in self._split(step)]
        own = (*(var for var, _ in inputs), *(each.var for each in forward))
        _declare(builder, [*uses(scope), *uses(Tuple(tuple(seeds.values()))), *own])
        self._residuals = Residuals(builder, forward, context.recomputation, is_callee=is_callee)
        builder.origin = origin_in("backward", steps[-1].origin if steps else Origin())
        for path, leaf in sources(scope.body):
            if path in seeds and leaf in self._active:
                self._accumulate(leaf, builder.atom(seeds[path]))
        for step in reversed(steps):
            if any(leaf in self._adjoints for leaf in leaves_of(step.var)):
                builder.origin = origin_in("backward", step.origin)
                with blaming(GRADIENT, step):
                    self._step(step)
        for leaf in sorted(inputs, key=lambda leaf: (leaf[0].name, leaf[1])):
            self._name_adjoint(leaf, may_alias=False)

    # Results

    def gradient(self, leaf: Leaf) -> Expr | None:
        """None if it is zero."""
        return self._adjoints.get(leaf)

    def gradient_or_zeros(self, leaf: Leaf) -> Expr:
        if leaf not in self._adjoints:
            self._adjoints[leaf] = self._builder.atom(zeros_of(part_of(*leaf)))
            self._name_adjoint(leaf, may_alias=False)
        return self._adjoints[leaf]

    def backward(self, result: Expr) -> list[Binding]:
        return needed(
            with_own_origins(each for each, _ in self._builder.scope.entries), result, lambda _: False
        )

    def forward(self, read_later: Iterable[object]) -> list[Binding]:
        """All of the scope's own bindings, and the residuals that are read after them."""
        bindings, read = self._residuals.forward(), set(read_later)
        added = [each for each in bindings if each.var in read and each.var not in self._given]
        read.update(use for each in added for use in uses(each))
        # A call whose residuals are all computed again need not return them the first time.
        whole = {var: call.whole for var, call in self._calls.items() if read.isdisjoint(call.residuals)}
        bindings = [whole.get(binding.var, binding) for binding in bindings]
        return needed(bindings, Tuple(()), lambda each: each.var in self._given or each.var in read)

    def replayed(self, result: Expr) -> list[Binding]:
        """Both passes, with only as much of the forward one as the backward one reads."""
        bindings = [*self._residuals.forward(), *self.backward(result)]
        bindings = needed(bindings, result, lambda each: isinstance(each, MatchCast))
        if effect := next((each for each in bindings if impure_call(each.value)), None):
            raise UnsupportedError(
                f"the backward pass runs a branch or a loop again, which would repeat the side effects of "
                f"`{effect.var.name}`",
                effect.origin.location,
            )
        return bindings

    # The forward pass

    def _forward_copy(self, binding: Binding) -> Binding:
        """Each gets an origin of its own, by which the backward bindings name it. The marks have served."""
        value = binding.value
        if isinstance(value, Call) and value.op in (start_checkpoint, end_checkpoint):
            value = value.args[0]
        return replace(binding, value=value, origin=origin_in(self._kind, binding.origin))

    def _split(self, binding: Binding) -> list[Binding]:
        """The binding, or for an active call of a function: the call of its forward part, and the fields."""
        var, call, context = binding.var, binding.value, self._context
        name, targets = called_name(context.original, call), paths_among(var, self._active)
        if not name or not targets or not isinstance(call, Call):
            return [binding]
        if not (arguments := paths_among(Tuple(call.args), self._active)):
            return [binding]
        derivative = context.derivative(name, arguments, targets)
        if derivative.forward is None:
            self._calls[var] = _SplitCall(derivative, binding, ())
            return [binding]

        def added(name: str, value: Expr) -> Binding:
            helping = replace(origin_in(self._kind, binding.origin), continues=())
            return Binding(Var(name, value.struct_info), value, helping)

        packed = added(var.name + FORWARD_CALL, Call(derivative.forward, call.args))
        fields = [
            added(f"saved_{name}", TupleGetItem(packed.var, at))
            for at, name in enumerate(derivative.residuals, 1)
        ]
        self._calls[var] = _SplitCall(derivative, binding, [each.var for each in fields])
        if var in context.recomputation.inside:
            context.recomputation.inside.update(each.var for each in (packed, *fields))
        return [packed, replace(binding, value=TupleGetItem(packed.var, 0)), *fields]

    # The backward pass

    def _step(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        self._name_adjoint((var, ()), may_alias=True)
        adjoints = {leaf[1]: self._adjoints[leaf] for leaf in leaves_of(var) if leaf in self._adjoints}
        if not isinstance(value, Call | If):
            self._add_terms((leaf, adjoints.get(path)) for path, leaf in sources(value))
        elif not self._active.isdisjoint(operand_leaves(value)):
            if isinstance(value, If):
                self._branches(value, adjoints)
            elif var in self._calls:
                self._function_call(var, value, adjoints)
            else:
                self._operator_call(var, value, adjoints)

    def _operator_call(self, var: Var, call: Call, adjoints: Mapping[Path, Expr]) -> None:
        if not isinstance(call.op, Operator):
            raise UnsupportedError(
                f"`{getattr(call.op, 'name', 'a packed function')}` has no gradient, since it is neither an "
                "operator nor a Relax function whose definition is known"
            )
        written_out = replace(call, args=tuple(map(_written_out, call.args)))
        gradients = call.op.gradient(written_out, _written_out(var), _nested(var, adjoints))
        terms = [
            (leaf, part_of(gradient, path))
            for arg, gradient in zip(call.args, gradients, strict=True)
            for path, leaf in sources(arg)
            if gradient is not None and leaf in self._active
        ]
        terms = [(leaf, term) for leaf, term in terms if not is_zeros(term)]
        emitted = self._emit([term for _, term in terms], adjoints, rereads=call.op.fusion == "product")
        self._add_terms(zip((leaf for leaf, _ in terms), emitted, strict=True))

    def _function_call(self, var: Var, call: Call, adjoints: Mapping[Path, Expr]) -> None:
        derivative, available = self._calls[var].derivative, [*call.args, var, *self._calls[var].residuals]
        seeds = [
            adjoints[path] if path in adjoints else zeros_of(part_of(var, path))
            for path in derivative.targets
        ]
        backward = Call(derivative.backward, (*(available[at] for at in derivative.inputs), *seeds))
        if derivative.gradients:
            (packed,) = self._emit([backward], adjoints, rereads=False)
            self._builder.rename(packed, var.name + BACKWARD_CALL)  # type: ignore[arg-type]
            gradients = dict(zip(derivative.gradients, fields_of(packed), strict=True))
            self._add_terms((leaf, gradients.get(path)) for path, leaf in sources(Tuple(call.args)))

    def _branches(self, choice: If, adjoints: Mapping[Path, Expr]) -> None:
        """The branch that was taken runs again, because the other's residuals have no values, nor sizes."""
        captured = [leaf for leaf in operand_leaves(choice) if leaf in self._active]
        arms = []
        for arm in child_scopes(choice):
            sweep = ReverseSweep(self._context, arm, set(captured), adjoints, is_replayed=True)
            result = Tuple(tuple(map(sweep.gradient_or_zeros, captured)))
            arms.append(as_scope(sweep.replayed(result), result))
        backward = If(choice.cond, *arms)
        recalled = self._residuals.recall(operands(backward), next(iter(adjoints.values())), rereads=False)
        value = Copier(self._builder, recalled).value(Binding(Var("", backward.struct_info), backward))
        self._add_terms(zip(captured, fields_of(self._builder.emit(value)), strict=True))

    def _emit(self, terms: Sequence[Expr], adjoints: Mapping[Path, Expr], *, rereads: bool) -> list[Expr]:
        """Bind nested expressions, each shared part once, after the residuals that they read."""
        rebuilt: dict[Expr, Expr] = {}

        def with_residuals(expr: Expr) -> Expr:
            if expr not in rebuilt:
                rebuilt[expr] = self._residuals.saved(
                    _with_children(expr, list(map(with_residuals, children(expr))))
                )
            return rebuilt[expr]

        terms = list(map(with_residuals, terms))
        builder, after = self._builder, next(iter(adjoints.values()))
        builder.replacements = self._residuals.recall(_variables(terms), after, rereads=rereads)
        emitted = list(map(builder.atom, terms))
        builder.replacements = {}
        return emitted

    def _add_terms(self, terms: Iterable[tuple[Leaf, Expr | None]]) -> None:
        for leaf, term in terms:
            if term is not None and leaf in self._active:
                self._accumulate(leaf, self._builder.atom(term))

    def _accumulate(self, leaf: Leaf, term: Expr) -> None:
        stated = part_of(*leaf).struct_info
        if not implies(term.struct_info, stated):
            term = self._builder.match_cast(term, stated)
        total = self._adjoints.get(leaf)
        self._adjoints[leaf] = term if total is None else self._builder.emit(total + term)

    def _name_adjoint(self, leaf: Leaf, *, may_alias: bool) -> None:
        adjoint, name = self._adjoints.get(leaf), "_".join([leaf[0].name, *map(str, leaf[1])]) + ADJOINT
        if isinstance(adjoint, Var) and not adjoint.name:
            self._builder.rename(adjoint, name)
        elif adjoint is not None and may_alias and getattr(adjoint, "name", "") != name:
            self._adjoints[leaf] = self._builder.emit(adjoint, name)


def _declare(builder: FunctionBuilder, names: Iterable[Any]) -> None:
    """Let the builder use these variables and symbols, and the sizes of the variables."""
    for name in names:
        sizes: list[Any] = mentioned(name.struct_info) if isinstance(name, Var) else []
        builder.visible.update(dict.fromkeys([name, *sizes]))


def _written_out(value: Expr) -> Expr:
    is_packed = isinstance(value, Var) and isinstance(value.struct_info, TupleStructInfo)
    return Tuple(tuple(fields_of(value))) if is_packed else value


def _nested(value: Expr, adjoints: Mapping[Path, Expr], path: Path = ()) -> Expr:
    """The gradient of all of `value`, with zeros for the parts that have none."""
    if isinstance(value.struct_info, TupleStructInfo):
        return Tuple(tuple(_nested(x, adjoints, (*path, at)) for at, x in enumerate(fields_of(value))))
    return adjoints[path] if path in adjoints else zeros_of(value)


def _with_children(expr: Expr, parts: list[Expr]) -> Expr:
    if tuple(parts) == children(expr):
        return expr
    if isinstance(expr, Call):
        return replace(expr, args=tuple(parts[len(parts) - len(expr.args) :]))
    if isinstance(expr, TupleGetItem):
        return part_of(parts[0], (expr.index,))
    return Tuple(tuple(parts))


def _variables(roots: Sequence[Expr]) -> list[Var]:
    """As `uses`, but it visits a shared part once."""
    seen, found = set(roots), list(dict.fromkeys(roots))
    for expr in found:
        parts = [part for part in dict.fromkeys(children(expr)) if part not in seen]
        seen.update(parts)
        found += parts
    return [expr for expr in found if isinstance(expr, Var)]
