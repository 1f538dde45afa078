"""Importing the equations of a jaxpr, one by one. The calls among them are inlined."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, jaxprs_in_params

from workbench.errors import Location, UnsupportedError
from workbench.frontends.common.checks import checked_cast
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.names import identifier
from workbench.frontends.common.refusals import Refusals
from workbench.frontends.common.shapes import expanded
from workbench.frontends.jax.avals import is_key, is_supported, packed_keys, stand_in, tensor_type
from workbench.frontends.jax.converters import CONVERTERS, Equation
from workbench.frontends.jax.shardings import Meshes
from workbench.frontends.jax.sources import Frame, frame_of, is_jax_function
from workbench.ir import Call, Constant, Expr, Origin, Var
from workbench.ir.relations import implies
from workbench.ops import Operator
from workbench.ops.placement import annotate_sharding
from workbench.ops.rearranging import broadcast_to


@dataclass(frozen=True, slots=True)
class _Caller:
    """What the equations of a jaxpr inherit from the equation that holds it."""

    location: Location | None = None
    scopes: tuple[str, ...] = ()
    hides_lines: bool = False
    """Whether the jaxpr is not the user's, so that its equations count as the caller's line."""
    is_expansion: bool = False


@dataclass
class JaxprImporter:
    emitter: Emitter
    meshes: Meshes
    refusals: Refusals
    manual_mesh: Any = None
    """The mesh of the `shard_map` whose body this imports, if it does."""
    _caller: _Caller = _Caller()
    _constants: dict[tuple[int, str | None], tuple[Any, Constant]] = field(default_factory=dict)
    """By the identity of the array, which is kept so that no other can take its place."""

    def results_of(self, jaxpr: Any, operands: Sequence[Expr], consts: Sequence[Any] = ()) -> list[Expr]:
        if isinstance(jaxpr, ClosedJaxpr):
            jaxpr, consts = jaxpr.jaxpr, jaxpr.consts
        values = dict(zip(jaxpr.invars, operands, strict=True))
        for var, array in zip(jaxpr.constvars, consts, strict=True):
            values[var] = self._constant(array, var.aval)
        return self._results(jaxpr, values)

    def called(self, jaxpr: Any, operands: Sequence[Expr]) -> list[Expr]:
        """As `results_of`, for a function that may be one of JAX's own."""
        with self._called_by(self._caller_of(jaxpr.jaxpr if isinstance(jaxpr, ClosedJaxpr) else jaxpr)):
            return self.results_of(jaxpr, operands)

    def expansion(self, jaxpr: Any, operands: Sequence[Expr]) -> list[Expr]:
        """As `results_of`, for a jaxpr that a converter has made, whose lines and shardings mean nothing."""
        with self._called_by(replace(self._caller, hides_lines=True, is_expansion=True)):
            return self.results_of(jaxpr, operands)

    def _results(self, jaxpr: Any, values: dict[Any, Expr]) -> list[Expr]:
        def read(atom: Any) -> Expr:
            if not isinstance(atom, Literal):
                return values[atom]
            return self._constant(atom.val, atom.aval) if is_supported(atom.aval) else stand_in(atom.aval)

        frames = [None if self._caller.hides_lines else frame_of(eqn) for eqn in jaxpr.eqns]
        for eqn, frame, following in zip(jaxpr.eqns, frames, [*frames[1:], None], strict=False):
            with self._at(eqn, frame):
                # One call of `jax.numpy` can make several equations, of which the last has its value.
                variable = frame.variable if frame and not frame.is_at(following) else ""
                results = self._attempt(eqn, list(map(read, eqn.invars)), variable)
            values.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _caller_of(self, jaxpr: Any) -> _Caller:
        return replace(self._caller, hides_lines=self._caller.hides_lines or is_jax_function(jaxpr))

    @contextmanager
    def _called_by(self, caller: _Caller) -> Iterator[None]:
        builder = self.emitter.builder
        outer, origin, self._caller = self._caller, builder.origin, caller
        try:
            yield
        finally:
            self._caller, builder.origin = outer, origin

    @contextmanager
    def _at(self, eqn: Any, frame: Frame | None) -> Iterator[None]:
        location = frame.location if frame else self._caller.location
        scopes = (*self._caller.scopes, *filter(None, str(eqn.source_info.name_stack).split("/")))
        with self._called_by(replace(self._caller, location=location, scopes=scopes)):
            self.emitter.builder.origin = Origin(location and replace(location, module_path=".".join(scopes)))
            yield

    def _attempt(self, eqn: Any, operands: list[Expr], variable: str) -> list[Expr]:
        with self.refusals.noting(eqn.primitive.name, self._place):
            if eqn.primitive.name not in CONVERTERS:
                raise UnsupportedError("the primitive is not supported")
            if not all(is_supported(atom.aval) for atom in (*eqn.invars, *eqn.outvars)):
                self._refuse_types(eqn)
            else:
                results = self._convert(eqn, operands)
                self._name(eqn, set(operands), results, variable)
                return [self._as_typed(x, var.aval) for x, var in zip(results, eqn.outvars, strict=True)]
        return [stand_in(var.aval) for var in eqn.outvars]

    def _refuse_types(self, eqn: Any) -> None:
        """Blames only the equation at which an unsupported type first appears."""
        for jaxpr in (inner := list(jaxprs_in_params(eqn.params))):
            with self._called_by(self._caller_of(jaxpr)):
                self._results(jaxpr, {var: stand_in(var.aval) for var in (*jaxpr.constvars, *jaxpr.invars)})
        is_inherited = any(not isinstance(x, Literal) and not is_supported(x.aval) for x in eqn.invars)
        if not (self.refusals and (is_inherited or inner)):
            for atom in (*eqn.invars, *eqn.outvars):
                tensor_type(atom.aval)

    def _convert(self, eqn: Any, operands: list[Expr]) -> list[Expr]:
        converter, types = CONVERTERS[eqn.primitive.name], [tensor_type(var.aval) for var in eqn.outvars]
        if not eqn.effects and all(0 in (each.dims or ()) for each in types):
            return [stand_in(var.aval) for var in eqn.outvars]
        if converter.is_elementwise:
            results = converter(Equation(self, eqn), list(map(self._unbroadcast, operands)))
            results = [expanded(x, each.dims or ()) for x, each in zip(results, types, strict=True)]
        else:
            results = converter(Equation(self, eqn), operands)
        # JAX and Relax may write one symbolic size in two ways.
        return [
            x if implies(x.struct_info, stated) else checked_cast(x, stated)
            for x, stated in zip(results, types, strict=True)
        ]

    def _unbroadcast(self, x: Expr) -> Expr:
        """The smallest tensor at hand that broadcasts to `x`."""
        if isinstance(x, Constant) and x.data.size:
            first, last = x.data.flat[0], x.data.flat[-1]
            is_uniform = first == last and x.data.tobytes() == first.tobytes() * x.data.size
            return Constant.of(np.array(first)) if is_uniform and x.data.ndim else x
        source = self._operand_of(x, broadcast_to)
        return x if source is None else self._unbroadcast(source)

    def _name(self, eqn: Any, operands: set[Expr], results: Sequence[Expr], variable: str) -> None:
        """A value is named after the user's variable, or else after its primitive."""
        if self._caller.hides_lines:
            return
        # A derivative's equations have the lines of the function, but not the values of its variables.
        if len(eqn.outvars) > 1 or any("jvp(" in scope for scope in self._caller.scopes):
            variable = ""
        hint = identifier(variable or eqn.params.get("name") or eqn.primitive.name)
        for x in results:
            # Propagation removes an annotation, so the name goes to the value that it annotates.
            if x not in operands and (computed := self._operand_of(x, annotate_sharding)) is not None:
                x = computed
            if isinstance(x, Var) and x not in operands and (variable or not x.name):
                self.emitter.builder.rename(x, hint)

    def _operand_of(self, x: Expr, operator: Operator) -> Expr | None:
        """The first operand of the call that gave `x`, if that is a call of this operator."""
        binding = self.emitter.builder.visible.get(x) if isinstance(x, Var) else None
        value = binding and binding.value
        return value.args[0] if isinstance(value, Call) and value.op is operator else None

    def _as_typed(self, x: Expr, aval: Any) -> Expr:
        return x if self._caller.is_expansion else self.meshes.as_typed(x, aval)

    def _constant(self, array: Any, aval: Any) -> Expr:
        with self.refusals.noting("constant", self._place):
            dtype = tensor_type(aval).dtype
            if (key := (id(array), dtype)) not in self._constants:
                data = np.array(jax.random.key_data(array)) if is_key(aval) else np.array(array, dtype)
                self._constants[key] = array, Constant.of(data)
            x = self.meshes.annotated(self._constants[key][1], getattr(array, "sharding", None))
            return packed_keys(x) if is_key(aval) else x
        return stand_in(aval)

    @property
    def _place(self) -> str:
        return str(self._caller.location or "the traced function")
