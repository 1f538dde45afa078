"""One call, as the whole tensors see it and as one device makes it."""

from collections.abc import Callable
from dataclasses import replace

from workbench.ir import BaseFunc, Call, GlobalVar, IRModule, ShapeExpr, StructInfo, tensor_of
from workbench.ops import Operator
from workbench.ops.factors import Factors
from workbench.sharding.strategy import Strategy

AddFunction = Callable[[str, BaseFunc], GlobalVar]


def factors_of(module: IRModule, call: Call, result: StructInfo) -> Factors | None:
    """Which dimensions of the call's tensors move together. None if they must all be whole."""
    assert isinstance(call.op, Operator)
    return call.op.factors(call, result)


def local_call(
    module: IRModule, add_function: AddFunction, call: Call, strategy: Strategy, result: StructInfo
) -> Call:
    """`call`, whose tensor operands are already blocks, with all else that it says of the whole made local.

    `result` is the type of the blocks that it is to give.
    """
    op, block = call.op, tensor_of(result)
    assert isinstance(op, Operator)
    args = tuple(
        ShapeExpr(block.dims)
        if parameter.name == op.result_shape and block and block.dims is not None
        else arg
        for parameter, arg in op.by_parameter(call.args)
    )
    return replace(call, args=args, sinfo_args=(result,) if call.sinfo_args else ())
