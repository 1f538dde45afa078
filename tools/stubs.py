"""Write the stubs of `R` and `T` from their declarations: `python -m tools.stubs`.

Operators and scalar functions are made at import, where no editor or type checker can see them. A stub spells
those out, and imports whatever has a definition of its own.
"""

import inspect
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, NoneType
from typing import Any, get_args

from workbench.ops import Operator
from workbench.ops.parameters import Attribute
from workbench.script import relax, tir
from workbench.script.namespace import Namespace

NOTICE = """\
# `python -m tools.stubs` writes this file. Change the declarations instead.
# fmt: off
# ruff: noqa
import builtins, typing
from workbench.symbolic import PrimExpr"""

PRELUDES = {
    relax: """\
from collections.abc import Iterable, Sequence
from numpy.typing import DTypeLike
from workbench.ir import Constant, DeviceMesh, DTensorStructInfo, Expr, Placement, VDevice
from workbench.ops.placement import Device
_Scalar: typing.TypeAlias = Expr | PrimExpr | float
_Shape: typing.TypeAlias = Expr | int | Iterable[int | builtins.str | PrimExpr]""",
    tir: """\
from collections.abc import Callable, Mapping
from typing import Any
from workbench.ir import kernel
from workbench.ir.kernel import Load
from workbench.ops.layout_transform import IndexMap
from workbench.script.kernel_buffers import BufferType, Strided
from workbench.script.kernel_frames import Axes, LetType, LoopFrame
from workbench.script.scalars import HandleType, ScalarType""",
}

# What a caller may pass for an operator's parameter: by the words that describe it, or for an attribute by
# the type that the implementation receives. Any other parameter takes anything.
BY_DESCRIPTION = {
    "a tensor": "Expr",
    "a tensor or a scalar": "_Scalar",
    "a scalar": "_Scalar",
    "a tuple of tensors": "Expr | Sequence[Expr]",
    "a shape": "_Shape",
    "a dtype": "DTypeLike | Expr",
    "a dtype or None": "DTypeLike",
}
BY_RECEIVED_TYPE = {
    **{name: name for name in ("bool", "int", "float", "str")},
    **{name: f"{name} | str" for name in ("DeviceMesh", "Placement", "VDevice")},
    "tuple[int, ...]": "int | Sequence[int]",
}


class Verbatim(str):
    """Text that `inspect.Signature` prints without quotes."""

    __repr__ = str.__str__


def type_name(annotation: Any) -> str:
    """An annotation without the modules of its classes."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"\b(?:\w+\.)+(?=\w)|~|ForwardRef\((.*?)\)", r"\1", text)
    text = re.sub(r"(Literal\[.*?\])|'", r"\1", text)  # the quotes of forward references
    return re.sub(r"^Optional\[(.*)\]$", r"\1 | None", text).replace("'", '"')


def _accepted_type(annotation: Any, default: Any) -> str:
    received, *_, kind = get_args(annotation)
    accepted = BY_DESCRIPTION.get(kind.describes)
    if accepted is None and isinstance(kind, Attribute):
        accepted = BY_RECEIVED_TYPE.get(type_name(received).removesuffix(" | None"))
    is_optional = default is None or NoneType in get_args(received)
    return "Any" if accepted is None else accepted + " | None" * is_optional


def _default(value: Any) -> Any:
    is_literal = isinstance(value, NoneType | int | float | str | tuple) and "inf" not in repr(value)
    return value if is_literal or value is inspect.Parameter.empty else Verbatim("...")


def signature(function: Any, qualified: dict[str, str]) -> inspect.Signature:
    """With annotations as text, in which each key of `qualified` gives way to its value."""

    def spell(text: str) -> Verbatim:
        return Verbatim(re.sub(r"\w+", lambda word: qualified.get(word[0], word[0]), text))

    if isinstance(function, Operator):
        _, *parameters = inspect.signature(function.implementation, eval_str=True).parameters.values()
        types, result = [_accepted_type(each.annotation, each.default) for each in parameters], "Expr"
    else:
        stated = inspect.signature(function)
        parameters, result = list(stated.parameters.values()), type_name(stated.return_annotation)
        types = [type_name(each.annotation) for each in parameters]
    typed = zip(parameters, types, strict=True)
    return inspect.Signature(
        [each.replace(annotation=spell(text), default=_default(each.default)) for each, text in typed],
        return_annotation=spell(result),
    )


def members(namespace: ModuleType | Namespace) -> dict[str, Any]:
    """The public names of `R`, `R.nn` or `T`, without the operators that a user has declared."""
    found = {name: getattr(namespace, name) for name in (tir.__all__ if namespace is tir else dir(namespace))}
    return {name: value for name, value in sorted(found.items()) if is_built_in(value)}


def is_built_in(value: Any) -> bool:
    if isinstance(value, Namespace):
        return bool(members(value))
    return not isinstance(value, Operator) or value.implementation.__module__.startswith("workbench.")


def _has_own_definition(value: Any) -> bool:
    """Whether `value` is a `def` or a `class` at the top of its module."""
    if not inspect.isfunction(value) and not inspect.isclass(value):
        return False
    return getattr(sys.modules[value.__module__], value.__qualname__, None) is value


def _docstring(value: Any) -> list[str]:
    return f'"""{inspect.getdoc(value)}"""'.replace("\\", "\\\\").splitlines()


def _indented(lines: Iterator[str] | list[str]) -> Iterator[str]:
    return (line and f"    {line}" for line in lines)


def _declaration(name: str, value: Any, qualified: dict[str, str]) -> Iterator[str]:
    if isinstance(value, Namespace) and name != (own := repr(value).rpartition(".")[2]):
        yield f"{name} = {own}"
    elif isinstance(value, Namespace):
        yield from (f"class {name}:", f'    """The operators under `{value!r}`."""')
        for inner, member in members(value).items():
            decorator = [] if inspect.isclass(member) else ["@staticmethod"]
            yield from _indented([*decorator, *_declaration(inner, member, qualified)])
    elif inspect.isclass(value):
        yield f"{name} = {value.__name__}"
    elif isinstance(value, Operator) or hasattr(value, "__name__"):
        yield f"def {name}{signature(value, qualified)}:"
        yield from _indented(_docstring(value))
    else:
        yield f"{name}: {type(value).__name__}"
        yield from _docstring(value)


def stub(module: ModuleType) -> str:
    public = members(module)
    shadowed = {
        "Any": "typing.Any",
        "str": "builtins.str",
        "bool": "builtins.bool",
        "Buffer": "kernel.Buffer",
    }
    qualified = {name: path for name, path in shadowed.items() if name in public}
    imports, declarations = defaultdict(list), []
    for name, value in public.items():
        if _has_own_definition(value):
            imports[value.__module__].append(f"{value.__name__} as {name}")
        else:
            declarations += _declaration(name, value, qualified)
    lines = [f'"""{inspect.getdoc(module).splitlines()[0]}"""', "", NOTICE, PRELUDES[module]]
    lines += [f"from {source} import {', '.join(names)}" for source, names in sorted(imports.items())]
    lines += textwrap.wrap(f"__all__ = {module.__all__}", 110, subsequent_indent="    ")
    return "\n".join([*lines, *declarations, ""])


def stubs() -> dict[Path, str]:
    return {Path(module.__file__).with_suffix(".pyi"): stub(module) for module in PRELUDES}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
