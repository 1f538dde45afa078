"""Comparing converters with PyTorch as it runs, which is far quicker than exporting."""

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import workbench as wb
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.torch import families  # noqa: F401 (declares the converters)
from workbench.frontends.torch.converters import Context, converts, dtype_named
from workbench.ir import TensorStructInfo, Tuple
from workbench.ir.dtypes import numpy_dtype

DECOMPOSITIONS = torch.export.default_decompositions().materialize()
TOLERANCES = {"float64": 1e-6, "float32": 3e-5, "float16": 2e-3, "bfloat16": 1.6e-2}


def as_array(tensor):
    dtype = dtype_named(tensor.dtype)
    wide = tensor.double() if tensor.is_floating_point() else tensor
    return np.array(wide.numpy(force=True), numpy_dtype(dtype), order="C")


def assert_matches(found, expected, tolerance=None):
    found, expected = np.asarray(found), as_array(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if found.dtype.name not in TOLERANCES:
        np.testing.assert_array_equal(found, expected)
        return
    tolerance, expected = tolerance or TOLERANCES[found.dtype.name], expected.astype("float64")
    typical = np.abs(expected[np.isfinite(expected)]).mean() if np.isfinite(expected).any() else 0
    np.testing.assert_allclose(found.astype("float64"), expected, tolerance, tolerance * typical)


def type_of(tensor):
    return TensorStructInfo(tuple(tensor.shape), dtype_named(tensor.dtype))


def converted(operator, args, kwargs, results, used):
    """A module that makes this one call, and its inputs."""
    module, inputs = ModuleBuilder(), []
    builder = FunctionBuilder(module, Header("main"), strict=False)

    def parameter(tensor):
        inputs.append(as_array(tensor))
        return builder.add_param(f"x{len(inputs)}", type_of(tensor))

    operands = tree_map_only(torch.Tensor, parameter, (args, kwargs))
    types = tuple(None if each is None else type_of(each) for each in results)
    with (emitter := Emitter(builder, NameSupply())).scope():
        found = converts.find(operator)(*operands, Context(types, frozenset(used), args[0], emitter))
    found = found if isinstance(found, list) else [found]
    builder.set_result(Tuple(tuple(found[at] for at in used)))
    module.add("main", builder.finish())
    return module.finish(), inputs


class Comparing(TorchDispatchMode):
    """Each operator that runs inside is also converted and interpreted, or else decomposed."""

    def __init__(self):
        super().__init__()
        self.modules = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in DECOMPOSITIONS and not converts.find(operator):
            with self:
                if (result := DECOMPOSITIONS[operator](*args, **kwargs or {})) is not NotImplemented:
                    return result
        result = operator(*args, **kwargs or {})
        if converts.find(operator) and not operator.name().startswith("aten::rand"):
            self.compare(operator, args, kwargs or {}, tree_leaves(result))
        return result

    def compare(self, operator, args, kwargs, results):
        used = (
            [0] if "embedding_bag" in str(operator) else [at for at, x in enumerate(results) if x is not None]
        )
        module, inputs = converted(operator, args, kwargs, results, used)
        self.modules[operator] = module
        for at, found in zip(used, wb.interpret(module)["main"](*inputs), strict=True):
            assert_matches(found, torch.zeros_like(results[at]) if "empty" in str(operator) else results[at])
