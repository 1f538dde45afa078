"""Adding sharding annotations to a finished module, by the names of its tensors."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from workbench.analysis import reachable
from workbench.analysis.name_patterns import NamePattern
from workbench.analysis.training import OPTIMIZER, source_names
from workbench.builder.rewriter import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    Expr,
    Function,
    IRModule,
    Origin,
    Placement,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    tensor_of,
)
from workbench.ops.placement import annotate_sharding
from workbench.sharding.trees import tensors_in
from workbench.transform.autodiff.merging import merged
from workbench.transform.distributed.meshes import with_mesh
from workbench.transform.distributed.pipeline import pipeline_pass
from workbench.transform.distributed.pipeline.joining import (
    PipelineOptions,
    annotations_in,
    joined,
    pipeline_options,
)
from workbench.transform.passes import Pass

THEN = " -> "
"""Stands between the placements of an operand that is stored in one and used in another."""


def AnnotateSharding(
    mesh: DeviceMesh,
    placements: Mapping[str, str | Placement],
    *,
    operands: Mapping[str, Mapping[int, str | Placement]] | None = None,
) -> Pass:
    """Annotate tensors by name, as `R.dist.annotate_sharding` does, for `PropagateSharding`.

    A key names parameters, bindings or weights that are constants. It may be a pattern with `*`, `?`, `[01]`
    and `{0..6..2}`, and may start with a function's name and a colon. A tensor gets the first key that it
    matches, and a key that is left with no tensor is an error. `operands={"y": {1: "R"}}` annotates the
    second tensor operand of `y` for that call alone. The mesh joins the module's global infos.
    """
    if not isinstance(mesh, DeviceMesh):
        raise WorkbenchError(
            f"AnnotateSharding takes a mesh such as wb.DeviceMesh((4,), range(4)), not {mesh!r}"
        )
    if not _has_keys(placements, str):
        raise WorkbenchError(f'the placements go by name, as in {{"x": "S[0]"}}; not {placements!r}')
    operands = {} if operands is None else operands
    if not _has_keys(operands, str) or not all(_has_keys(each, int) for each in operands.values()):
        raise WorkbenchError(
            f'the operands go by name and position, as in {{"y": {{1: "S[0]"}}}}; not {operands!r}'
        )
    rules = [_Rule(key, None, (Placement(placement),)) for key, placement in placements.items()]
    for key, by_position in operands.items():
        for position, given in by_position.items():
            chain = given.split(THEN.strip()) if isinstance(given, str) else [given]
            rules.append(_Rule(key, position, tuple(map(Placement, chain))))

    def annotated(module: IRModule, _: object) -> IRModule:
        cut = {name: options for name in module if (options := pipeline_options(module, name))}
        for name, options in cut.items():
            module = _without_stages(module, name, options)
        module = _ByName(module, mesh, rules).rewrite_module()
        for name, options in cut.items():
            module = pipeline_pass(name, options)(module)
        return module

    return Pass("AnnotateSharding", annotated)


def _without_stages(module: IRModule, name: str, options: PipelineOptions) -> IRModule:
    if annotations_in(whole := joined(module, name, options)):
        raise WorkbenchError(
            f"`{name}` is sharded and cut into stages, which settles every layout. Annotate before Pipeline."
        )
    others = reachable(module, set(module).difference(reachable(module, [name])))
    rest = IRModule({each: module[each] for each in others}, module.attrs, module.global_infos)
    return merged(rest, whole, name)


def _has_keys(given: object, kind: type) -> bool:
    return isinstance(given, Mapping) and all(isinstance(key, kind) for key in given)


class Annotator(Rewriter):
    """Offers each variable and each operand for annotation, at the point where that can be emitted."""

    def __init__(self, module: IRModule, mesh: DeviceMesh) -> None:
        super().__init__(with_mesh(module, mesh))
        self.mesh, self.pass_name = mesh, "AnnotateSharding"
        self._waiting: deque[Var] = deque()
        """Parameters, until the block that their annotations go in is open."""

    def annotate(self, var: Var) -> None:
        raise NotImplementedError

    def annotate_operand(self, operand: Expr, user: Var, position: int) -> Expr:
        """What `user` is computed from, in place of its tensor operand at `position`."""
        raise NotImplementedError

    def add_annotation(self, var: Var, placement: Placement, mesh: DeviceMesh | None = None) -> None:
        annotation = annotate_sharding(var, mesh or self.mesh, placement)
        self.builder.replacements[var] = self.builder.emit(annotation, f"{var.name}_annotated")

    def for_one_use(self, operand: Expr, user: Var, placements: Sequence[Placement]) -> Expr:
        name = f"{getattr(operand, 'name', 'constant')}_for_{user.name}"
        for placement in placements:
            operand = self.builder.emit(annotate_sharding.call(operand, self.mesh, placement), name)
        return operand

    def rewrite_param(self, param: Var) -> StructInfo:
        self._waiting.append(param)
        return param.struct_info

    def rewrite_binding(self, binding: Binding) -> Expr:
        self._annotate_params()
        value, positions = binding.value, count()
        if not isinstance(value, Call):
            return self._operand(value, binding.var, positions) if isinstance(value, Constant) else value
        args = tuple(self._operand(arg, binding.var, positions) for arg in value.args)
        return value if args == value.args else replace(value, args=args)

    def rewrite_result(self, result: Expr) -> Expr:
        self._annotate_params()
        return result

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        self.annotate(binding.var)

    def _operand(self, operand: Expr, user: Var, positions: Iterator[int]) -> Expr:
        if isinstance(operand, Tuple):
            fields = tuple(self._operand(each, user, positions) for each in operand.fields)
            return operand if fields == operand.fields else Tuple(fields)
        own = [next(positions) for _ in tensors_in(operand.struct_info)]
        return self.annotate_operand(operand, user, own[0]) if tensor_of(operand.struct_info) else operand

    def _annotate_params(self) -> None:
        origin, self.builder.origin = self.builder.origin, Origin(pass_name=self.pass_name)
        while self._waiting:
            self.annotate(self._waiting.popleft())
        self.builder.origin = origin


class _Rule(NamedTuple):
    key: str
    position: int | None
    """Of the operand, if the rule is for one of the named tensor's operands."""
    placements: tuple[Placement, ...]

    def __str__(self) -> str:
        return repr(self.key) + f" with an operand {self.position}" * (self.position is not None)


class _ByName(Annotator):
    def __init__(self, module: IRModule, mesh: DeviceMesh, rules: Sequence[_Rule]) -> None:
        super().__init__(module, mesh)
        self._unmatched = dict.fromkeys(rules)
        self._rules: dict[int | None, list[tuple[str | None, NamePattern, _Rule]]] = {}
        for rule in rules:
            function, colon, rest = rule.key.partition(":")
            scope, text = (function, rest) if colon and function in module else (None, rule.key)
            self._rules.setdefault(rule.position, []).append((scope, NamePattern(text), rule))

    def rewrite_module(self) -> IRModule:
        module = super().rewrite_module()
        if self._unmatched:
            raise WorkbenchError(f"no tensor is left to match {', '.join(map(str, self._unmatched))}")
        return module

    def prepare(self, function: Function) -> None:
        self._sources, self._is_optimizer = source_names(function), OPTIMIZER in function.attrs

    def annotate(self, var: Var) -> None:
        if isinstance(var.struct_info, TensorStructInfo) and (rule := self._first_match(var.name, None)):
            with _blaming(rule, var.name):
                self.add_annotation(var, rule.placements[0])

    def annotate_operand(self, operand: Expr, user: Var, position: int) -> Expr:
        is_plain = isinstance(operand.struct_info, TensorStructInfo)
        weight = operand.weight if isinstance(operand, Constant) and is_plain else None
        if weight and (rule := self._first_match(weight.name, None)):
            with _blaming(rule, weight.name):
                operand = self.for_one_use(operand, user, [weight.to_constant(*rule.placements)])
        if rule := self._first_match(user.name, position):
            with _blaming(rule, user.name):
                operand = self.for_one_use(operand, user, rule.placements)
        return operand

    def _first_match(self, name: str, position: int | None) -> _Rule | None:
        for scope, pattern, rule in self._rules.get(position, ()):
            if scope in (None, self.function_name) and pattern.matches(name):
                # A gradient or an optimizer's state follows its tensor, unless a key is about it alone.
                if (source := self._sources(name)) != name and pattern.matches(source):
                    continue
                if self._is_optimizer and scope is None and name != rule.key:
                    continue
                self._unmatched.pop(rule, None)
                return rule
        return None


@contextmanager
def _blaming(rule: _Rule, name: str) -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        error.message = f"{rule} matches `{name}`, but {error.message}"
        raise
