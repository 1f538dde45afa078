"""How the scalars and the buffers of a kernel are written."""

from typing import Any

from workbench.ir.buffers import row_major_strides
from workbench.ir.intrinsics import ONLY_BY_FULL_NAME
from workbench.ir.kernel import Buffer, BufferData, Load, Region, Span
from workbench.ir.kernel_exprs import CommReducer, Compound, GlobalCall, Intrinsic, Pointer, StringImm
from workbench.script.printer.spelling import ModuleSpelling, Spelling, parenthesized, quoted
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, simplify
from workbench.symbolic.text import NODE_NAMES


class KernelSpelling(Spelling):
    bare_integer = "int32"

    def __init__(self, module: ModuleSpelling) -> None:
        super().__init__(module)
        self.type_variables: list[str] = []
        """The signature's symbols, which the text must declare before the function."""
        self.variables: set[Buffer] = set()
        """The buffers of one element that are written as scalars."""
        self.implied: set[Symbol] = set()
        """The strides and offsets that have no names. They are written as `A.strides[0]`."""
        self._in_lambda = False
        self._members: dict[Symbol, str] = {}

    def symbol(self, symbol: Symbol) -> str:
        return self._members.get(symbol) or super().symbol(symbol)

    def buffer(self, buffer: Buffer) -> str:
        return self.names.of(buffer, buffer.name)

    def literal(self, literal: Imm) -> str:
        return f"T.bool({literal.value})" if literal.dtype == "bool" else super().literal(literal)

    def scalar(self, expr: Dim, tighter_than: int = 0) -> str:
        match expr:
            case Load(buffer=buffer):
                return (
                    self.buffer(buffer)
                    if buffer in self.variables and _is_zero(expr.indices[0])
                    else self.region(Region(buffer, expr.indices))
                )
            case BufferData():
                return self._whole(expr.buffer) + ".data" * (not expr.is_bare)
            case StringImm():
                return quoted(expr.value)
            case GlobalCall():
                return f"Module.{self.module.functions.of(expr.name, expr.name)}({self.listed(expr.args)})"
            case Intrinsic(name=name) if name in ONLY_BY_FULL_NAME:
                named = StringImm(expr.dtype), StringImm(f"tirx.{name}")
                return f"T.call_intrin({self.listed((*named, *expr.args))})"
            case Intrinsic(keywords=keywords) if keywords:
                options = (f"{key}={self.attribute(value)}" for key, value in keywords.items())
                return f"T.{expr.name}({', '.join((*map(self.scalar, expr.args), *options))})"
            case CommReducer():
                self._in_lambda = True
                text, self._in_lambda = expr.written(self), False
                return text
            case Apply(op="and" | "or" | "not" as op) if self._in_lambda:  # which TVM leaves to Python
                return f"T.{NODE_NAMES[op]}({self.listed(expr.args)})"
            case Apply(op="if_then_else", dtype="handle"):  # TVM prints T.if_then_else, and cannot read it
                return f'T.call_intrin("handle", "prim.if_then_else", {self.listed(expr.args)})'
            case Compound():
                return expr.written(self)
        return super().scalar(expr, tighter_than)

    def attribute(self, value: Any) -> str:
        return self._whole(value) if isinstance(value, Buffer) else super().attribute(value)

    def _whole(self, buffer: Buffer) -> str:
        if buffer not in self.names.assigned:  # a hint may name a buffer that is gone
            return f"T.Buffer({self.buffer_type(buffer)})"
        return self.buffer(buffer) + ".source" * (buffer in self.variables)

    def region(self, region: Region) -> str:
        extents = (
            f"{self.scalar(part.start)}:{self.scalar(part.stop)}"
            if isinstance(part, Span)
            else self.scalar(part)
            for part in region.extents
        )
        name = self.buffer(region.buffer) + ".source" * (region.buffer in self.variables)
        return f"{name}[{', '.join(extents) or '()'}]"

    def symbol_type(self, symbol: Symbol) -> str:
        if isinstance(symbol, Pointer):
            return f"T.handle({quoted(symbol.element)}, {quoted(symbol.scope)})"
        return f"T.{symbol.dtype}"

    def declaration(self, symbol: Symbol) -> str:
        return f"{self.symbol(symbol)} = {self.symbol_type(symbol)}{'()' * (not isinstance(symbol, Pointer))}"

    def implied_symbols(self, buffer: Buffer) -> list[Symbol]:
        """Those that `T.match_buffer` would make for quoted strides, and for an `offset_factor`."""
        parts = buffer.placement if buffer.offset_factor else buffer.strides
        return [part for part in parts if isinstance(part, Symbol) and part.dtype == buffer.index_dtype]

    def buffer_type(self, buffer: Buffer, in_signature: bool = False) -> str:
        """The arguments of `T.Buffer` and of the calls that declare one."""

        def size(expr: PrimExpr) -> str:
            """Python evaluates a signature, where it has no parameters yet and cannot add to a TypeVar."""
            text = self.scalar(expr)
            is_plain = not in_signature or isinstance(expr, Imm) or text in self.type_variables
            return text if is_plain else quoted(text)

        strides = [
            self._member(buffer, x, f"strides[{axis}]") or self.scalar(x)
            for axis, x in enumerate(buffer.strides)
        ]
        offset = buffer.elem_offset
        is_stated = offset is not None and not self._member(buffer, offset, "elem_offset")
        options = {
            "strides": strides and parenthesized(strides),
            "elem_offset": offset is not None and is_stated and self.scalar(offset),
            "scope": buffer.scope != "global" and quoted(buffer.scope),
            "align": buffer.align,
            "offset_factor": buffer.offset_factor,
            "axis_separators": list(buffer.axis_separators),
            "layout": self._layout(buffer),
        }
        stated = "".join(f", {key}={text}" for key, text in options.items() if text)
        return f'{parenthesized(map(size, buffer.shape))}, "{buffer.dtype}"{stated}'

    def _member(self, buffer: Buffer, part: PrimExpr, member: str) -> str | None:
        """The quoted name of `part`, if it is an implied symbol that `buffer` introduces."""
        if not isinstance(part, Symbol) or part not in self.implied or part in self._members:
            return None
        self._members[part] = f"{self.buffer(buffer)}.{member}"
        return quoted(part.name)

    def _layout(self, buffer: Buffer) -> str:
        if buffer.layout != "tile":
            return "None" * (buffer.layout == "none")
        extents, strides = (
            parenthesized(str(x) if isinstance(x, int) else self.scalar(x) for x in map(simplify, sizes))
            for sizes in (buffer.shape, row_major_strides(buffer.shape))
        )
        return f"T.TileLayout(T.S[{extents}:{strides}])"


def _is_zero(index: PrimExpr) -> bool:
    return isinstance(index, Imm) and (index.value, index.dtype) == (0, "int32")
