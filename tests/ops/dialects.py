"""Writing one case in our IR and in TVM's, and reading the inferred types back in one form."""

import operator
from collections.abc import Container, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_numpy_scalars  # noqa: F401
from ops.harness import Case, Data, Scalar, Sizes, tables
from tvm import relax
from tvm.script import relax as tvm_script

import workbench.ops  # noqa: F401  (declares the operators)
from workbench import ir
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.symbolic import Symbol, evaluate, literal

KINDS = (
    "static",
    "symbolic",
    "shape variable",
    "rank only",
    "unknown rank",
    "rankless variable",
    "unknown dtype",
)


class Inferred(NamedTuple):
    """A tensor or a shape. `sizes` is a tuple, the name of a shape variable, or None."""

    sizes: tuple[int, ...] | str | None
    rank: int
    dtype: str | None


class Dialect:
    """Makes the operands of calls, and remembers the tensors among them as a function's parameters."""

    def __init__(self) -> None:
        self.params: list[Any] = []
        self.symbols: dict[int, Any] = {}

    def call(self, case: Case, kind: str = "static", only: Container[int] | None = None) -> Any:
        """The call with operands of this kind. If `only` lists some by position, the others are static."""
        positions = iter(range(len(case.operands)))

        def operand(spec: Data | Sizes | Scalar) -> Any:
            position = next(positions)
            return self._operand(spec, kind if only is None or position in only else "static")

        written = case.map(operand)
        return self.function(case.operator)(*written.args, **written.kwargs)

    def inferred(self, case: Case) -> list[Inferred]:
        return self.read(self.result_type(self.call(case)))

    def _operand(self, spec: Data | Sizes | Scalar, kind: str) -> Any:
        if isinstance(spec, Scalar):
            return self.scalar(spec.value, spec.dtype)
        count = len(self.params)
        name = ascii_lowercase[count] if count < len(ascii_lowercase) else f"x{count}"
        shape = self._shape(spec.shape, kind, f"{name}_shape")
        if isinstance(spec, Sizes):
            return shape
        dtype = None if kind == "unknown dtype" else spec.dtype
        rank = len(spec.shape) if kind == "rank only" else -1
        self.params.append(
            self.tensor(name, None if kind in ("rank only", "unknown rank") else shape, dtype, rank)
        )
        return self.params[-1]

    def _shape(self, shape: Sequence[int], kind: str, name: str) -> Any:
        if kind in ("shape variable", "rank only"):
            return self.shape_variable(name, len(shape))
        if kind in ("unknown rank", "rankless variable"):
            return self.shape_variable(name, -1)
        if kind == "symbolic":
            shape = [self.symbols.setdefault(n, self.symbol(f"n{n}")) if n > 1 else n for n in shape]
        return self.shape(shape)


class Ours(Dialect):
    symbol = Symbol
    shape = ir.ShapeExpr

    def function(self, name: str) -> Any:
        return ir.Op.registry[name]

    def scalar(self, value: float, dtype: str) -> ir.Expr:
        return ir.PrimValue(literal(value, dtype))

    def shape_variable(self, name: str, rank: int) -> ir.Var:
        return ir.Var(name, ir.ShapeStructInfo(ndim=rank))

    def tensor(self, name: str, shape: ir.Expr | None, dtype: str | None, rank: int) -> ir.Var:
        return ir.Var(
            name,
            ir.TensorStructInfo(shape.values if isinstance(shape, ir.ShapeExpr) else shape, dtype, ndim=rank),
        )

    def result_type(self, call: ir.Call) -> ir.StructInfo:
        return call.struct_info

    def read(self, result: ir.StructInfo, scale: int = 1) -> list[Inferred]:
        """The parts of a type, with each symbol at `scale` times the size that it stands for."""
        values = {symbol: size * scale for size, symbol in self.symbols.items()}

        def read(leaf: ir.StructInfo) -> Inferred:
            is_shape = isinstance(leaf, ir.ShapeStructInfo)
            sizes = leaf.values if is_shape else leaf.shape
            if sizes is not None:
                sizes = sizes.name if isinstance(sizes, ir.Var) else tuple(evaluate(n, values) for n in sizes)
            return Inferred(sizes, leaf.ndim, "shape" if is_shape else leaf.dtype)

        return [read(leaf) for leaf in ir.leaves(result)]

    @classmethod
    def module(cls, cases: Sequence[Case]) -> ir.IRModule:
        """One function that takes the tensors of every case, and returns a tuple of their results."""
        dialect = cls()
        calls = [call.op.settle(call) for call in map(dialect.call, cases)]
        bindings = tuple(
            ir.Binding(ir.Var(f"result{n}", call.struct_info), call) for n, call in enumerate(calls)
        )
        results = ir.Tuple(tuple(binding.var for binding in bindings))
        body = ir.SeqExpr((ir.BindingBlock(bindings),), results, results.struct_info)
        main = ir.Function(tuple(dialect.params), body, body.struct_info)
        return ir.IRModule({"main": main.with_attr("global_symbol", "main")})


class Theirs(Dialect):
    shape = relax.ShapeExpr

    def function(self, name: str) -> Any:
        return operator.attrgetter(name)(tvm_script)

    def symbol(self, name: str) -> Any:
        return tvm.tirx.Var(name, "int64")

    def scalar(self, value: float, dtype: str) -> Any:
        return tvm.tirx.FloatImm(dtype, value) if is_float(dtype) else tvm.tirx.IntImm(dtype, int(value))

    def shape_variable(self, name: str, rank: int) -> Any:
        return relax.Var(name, relax.ShapeType(ndim=rank))

    def tensor(self, name: str, shape: Any, dtype: str | None, rank: int) -> Any:
        return relax.Var(name, relax.TensorType(shape, dtype, ndim=rank))

    def result_type(self, call: Any) -> Any:
        return relax.BlockBuilder().normalize(call).ty

    def read(self, result: Any, scale: int = 1) -> list[Inferred]:
        analyzer = tvm.sym.Analyzer()
        for size, symbol in self.symbols.items():
            analyzer.bind(symbol, tvm.tirx.IntImm("int64", size * scale))

        def read(leaf: Any) -> Inferred:
            is_shape = isinstance(leaf, relax.ShapeType)
            shape = leaf if is_shape else leaf.shape
            if isinstance(shape, relax.Var):
                sizes = shape.name
            elif shape is None or shape.values is None:
                sizes = None
            else:
                sizes = tuple(int(analyzer.simplify(n)) for n in shape.values)
            if leaf.ndim == 0:
                sizes = ()
            return Inferred(sizes, leaf.ndim, "shape" if is_shape else leaf.dtype and str(leaf.dtype.dtype))

        return [read(leaf) for leaf in getattr(result, "fields", [result])]

    @classmethod
    def module(cls, cases: Sequence[Case]) -> tvm.IRModule:
        dialect, builder = cls(), relax.BlockBuilder()
        calls = [dialect.call(case) for case in cases]
        with builder.function("main", dialect.params):
            builder.emit_func_output(relax.Tuple([builder.emit(call) for call in calls]))
        return builder.get()

    @classmethod
    def run(cls, cases: Sequence[Case], arrays: Sequence[np.ndarray]) -> list[Any]:
        """The result of each case, from one LLVM build of them all."""
        module = relax.transform.DecomposeOpsForInference()(cls.module(cases))
        executable = tvm.compile(module, tvm.target.Target({"kind": "llvm", "opt-level": 0}))
        main = relax.VirtualMachine(executable, tvm.cpu())["main"]
        return list(map(_from_tvm, main(*map(tvm.runtime.tensor, arrays))))


def _from_tvm(value: Any) -> Any:
    if isinstance(value, tvm.runtime.Tensor):
        return value.numpy().view(numpy_dtype(str(value.dtype)))
    return value if isinstance(value, int) else tuple(map(_from_tvm, value))


def names_in_tvm() -> list[str]:
    """The operators with cases that TVM has too. The others are checked only against their `reference`."""
    theirs = set(tvm.ir.Op.list_op_names())
    return [name for name in tables().cases if f"relax.{name}" in theirs]
