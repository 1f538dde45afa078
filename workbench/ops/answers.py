"""Remembering what inference has answered. A model asks the same few questions in every layer and pass."""

from collections.abc import Callable, Hashable

from workbench.ir import (
    Call,
    Constant,
    Dims,
    Expr,
    PrimValue,
    ShapeExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    leaves,
)

MOST_ANSWERS = 4096

_answers: dict[Hashable, StructInfo] = {}


def remembered(infer: Callable[[Call], StructInfo], call: Call) -> StructInfo:
    """`infer(call)`, which must depend on nothing but the attributes and the outlines of the operands."""
    if (operands := _outlines(call.args)) is None:
        return infer(call)
    question = call.op, operands, *call.attrs.items()
    if (answer := _answers.get(question)) is None:
        answer = infer(call)
        if all(map(_is_plain, leaves(answer))):
            if len(_answers) >= MOST_ANSWERS:
                _answers.clear()
            _answers[question] = answer
    return answer


def _outlines(operands: tuple[Expr, ...]) -> tuple[Hashable, ...] | None:
    """All that a rule can see of each operand, without its name and data. None unless all are plain."""
    outlines: list[Hashable] = []
    for operand in operands:
        match operand:
            case Var() | Constant() if _is_plain(operand.struct_info):
                outlines.append(operand.struct_info)
            case ShapeExpr():
                outlines.append((ShapeExpr, operand.values))
            case PrimValue():
                outlines.append((PrimValue, operand.value))
            case Tuple() if (fields := _outlines(operand.fields)) is not None:
                outlines.append((Tuple, fields))
            case _:
                return None
    return tuple(outlines)


def _is_plain(struct_info: StructInfo) -> bool:
    """Whether it means the same in every module: it refers to no variable, vdevice or mesh."""
    return (
        isinstance(struct_info, TensorStructInfo)
        and isinstance(struct_info.shape, Dims)
        and struct_info.vdevice is None
    )
