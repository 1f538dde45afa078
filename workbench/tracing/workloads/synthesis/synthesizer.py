"""The arguments of a function or a kernel, made up to suit what it does with them."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from workbench.analysis import reachable
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    OBJECT,
    BaseFunc,
    Function,
    IRModule,
    MatchCast,
    PrimFunc,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import is_integer, numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.ir.relations import implies, sizes_of
from workbench.ops.domains import ANYTHING, Domain
from workbench.runtime import Shape
from workbench.symbolic import Dim, Symbol, evaluate, symbols_in
from workbench.tir.initialization import initialized_buffers
from workbench.tracing.workloads.synthesis.extremes import Array
from workbench.tracing.workloads.synthesis.function_flow import Cell, FunctionFlow, Value
from workbench.tracing.workloads.synthesis.kernel_flow import follow_kernel
from workbench.tracing.workloads.synthesis.propagation import propagate
from workbench.tracing.workloads.synthesis.samples import RECIPES, Recipe, sample
from workbench.tracing.workloads.synthesis.sizes import Sizes, SizeSpace
from workbench.tracing.workloads.synthesis.terms import OPAQUE, Term, TermGraph
from workbench.tracing.workloads.trees import Path, assembled, typed_paths
from workbench.transform import LegalizeOps, PassContext

_UNSTATED_SIZE = 4


def parameter_types(function: BaseFunc) -> list[StructInfo]:
    """The signature, with what a `match_cast` in the body goes on to say about a parameter."""
    if isinstance(function, PrimFunc):
        own = function.size_symbols
        return [
            param.struct_info
            if isinstance(param, Buffer)
            else PrimStructInfo(param.dtype, param if param in own else None)
            for param in function.params
        ]
    assert isinstance(function, Function)
    types: dict[object, StructInfo] = {param: param.struct_info for param in function.params}
    for binding in function.body.bindings:
        stated, vague = binding.var.struct_info, types.get(binding.value)
        if isinstance(binding, MatchCast) and vague and sizes_of(vague) is None and implies(stated, vague):
            types[binding.value] = stated
    return list(types.values())


def size_space(function: BaseFunc, fixed: Mapping[str, Dim]) -> SizeSpace:
    axes: dict[Symbol, None] = {}
    scalars: dict[Symbol, None] = {}
    for leaf in leaves(TupleStructInfo(parameter_types(function))):
        found = (x for size in sizes_of(leaf) or () for x in symbols_in(size) if is_integer(x.dtype))
        (axes if tensor_of(leaf) else scalars).update(dict.fromkeys(found))
    return SizeSpace(list(axes), [symbol for symbol in scalars if symbol not in axes], fixed, function.attrs)


@dataclass(frozen=True, slots=True)
class Usage:
    """What one function does with its arguments, at certain sizes."""

    name: str
    sizes: Sizes
    domains: Mapping[Path, Domain]
    work: int
    """Roughly how many elements a call reads from its arguments or stores."""
    recurses: bool
    has_empty_tensors: bool
    combiners: frozenset[str]
    """Those of its reductions, such as "max"."""

    @property
    def recipes(self) -> Sequence[Recipe]:
        """A recursion that counts down would never end from a negative number."""
        return RECIPES[self.recurses :]


class Synthesizer:
    """Makes up arguments for the functions of one module. Equal requests share their arrays."""

    def __init__(self, module: IRModule) -> None:
        self.module = module
        self._in_kernels: dict[str, IRModule] = {}
        self._arrays: WeakValueDictionary[object, Array] = WeakValueDictionary()

    def _legalized(self, name: str) -> IRModule:
        """A function and its callees, with a kernel in place of each operator that has a loop nest."""
        if name not in self._in_kernels:
            needed = {each: self.module[each] for each in reachable(self.module, [name])}
            self._in_kernels[name] = self.module
            # The user's instruments are not meant for this pass. If it fails, the kernels at hand must do.
            with PassContext(), suppress(WorkbenchError):
                part = IRModule(needed, self.module.attrs, self.module.global_infos)
                self._in_kernels[name] = LegalizeOps()(part)
        return self._in_kernels[name]

    def usage(self, name: str, sizes: Sizes) -> Usage:
        function, graph = self.module[name], TermGraph()
        recurses = has_empty_tensors = False
        types = parameter_types(function)
        inputs: dict[Path, Term] = {}
        for path, struct_info in typed_paths(types):
            tensor = tensor_of(struct_info)
            dtype = getattr(tensor or struct_info, "dtype", None)
            inputs[path] = graph.input(dtype) if dtype else OPAQUE
            graph.work += math.prod(_shape(tensor.dims, tensor.ndim, sizes)) if tensor else 0
        if isinstance(function, PrimFunc):
            outputs = initialized_buffers(function)
            terms = zip(function.params, inputs.values(), strict=True)
            follow_kernel(graph, function, {p: term for p, term in terms if p not in outputs}, sizes)
        else:
            flow = FunctionFlow(legalized := self._legalized(name), graph)
            cells: Sequence[Value] = assembled(types, map(Cell, inputs.values()))
            flow.call(legalized[name], cells, sizes)
            recurses, has_empty_tensors = flow.recurses, flow.has_empty_tensors
        propagate(graph)
        domains = {path: graph.demands.get(term, ANYTHING) for path, term in inputs.items()}
        return Usage(
            name, sizes, domains, graph.work, recurses, has_empty_tensors, frozenset(graph.combiners)
        )

    def arguments(
        self, usage: Usage, recipe: Recipe, seed: int, given: Mapping[Path, Any]
    ) -> tuple[Any, ...]:
        """Raises `UnsupportedError` if a parameter is of a type that has no obvious values."""
        function = self.module[usage.name]
        types, known = parameter_types(function), dict[Any, Any](usage.sizes)
        parts = []
        for path, struct_info in typed_paths(types):
            param = function.params[path[0]]
            # A model has one set of weights, however many inputs it is tried on.
            is_weight = path[0] >= int(function.attrs.get("num_input", len(types)))
            draw = partial(
                self._array, (param.name, path), usage.domains[path], recipe, 0 if is_weight else seed
            )
            parts.append(given[path] if path in given else _value(param.name, struct_info, known, draw))
            if len(path) == 1 and isinstance(param, Var):
                known[param] = parts[-1]
        return assembled(types, iter(parts))

    def _array(
        self, place: object, domain: Domain, recipe: Recipe, seed: int, shape: Sequence[int], dtype: str
    ) -> Array:
        key = place, tuple(shape), dtype, domain, recipe, seed
        if (array := self._arrays.get(key)) is None:
            random = np.random.default_rng([seed, zlib.crc32(repr(place).encode())])
            array = self._arrays[key] = sample(random, shape, dtype, domain, recipe, flag=seed % 2 == 0)
        return array


def _value(
    name: str, struct_info: StructInfo, known: Mapping[Any, Any], draw: Callable[[Sequence[int], str], Array]
) -> Any:
    tensor = TensorStructInfo(None, None) if struct_info == OBJECT else tensor_of(struct_info)
    if tensor:
        is_named = isinstance(tensor.shape, Var)
        shape = known[tensor.shape] if is_named else _shape(tensor.dims, tensor.ndim, known)
        return draw(shape, _known_dtype(name, tensor.dtype or "float32"))
    match struct_info:
        case ShapeStructInfo():
            return _shape(struct_info.values, struct_info.ndim, known)
        case PrimStructInfo(dtype=dtype, value=value) if value is not None and is_integer(dtype):
            return evaluate(value, known)
        case PrimStructInfo(dtype=dtype):
            return draw((), _known_dtype(name, dtype)).item()
    raise UnsupportedError(f"no value can be made up for `{name}`, which is {struct_info}")


def _known_dtype(name: str, dtype: str) -> str:
    try:
        numpy_dtype(dtype)
    except KeyError:
        raise UnsupportedError(f"no value can be made up for `{name}`, whose dtype is {dtype}") from None
    return dtype


def _shape(dims: Sequence[Dim] | None, ndim: int, sizes: Mapping[Symbol, int]) -> Shape:
    if dims is None:
        return Shape([_UNSTATED_SIZE] * (2 if ndim < 0 else ndim))
    return Shape(max(int(evaluate(size, sizes)), 0) for size in dims)
