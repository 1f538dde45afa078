"""The lines of a kernel."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from workbench.ir.kernel import (
    Allocate,
    Assert,
    Axis,
    Block,
    Body,
    Buffer,
    For,
    IfThenElse,
    Let,
    Load,
    PrimFunc,
    Region,
    Span,
    Stmt,
    Store,
    While,
)
from workbench.script.printer.listing import Line, Listing
from workbench.script.printer.spelling import ModuleSpelling, Spelling, parenthesized, quoted
from workbench.symbolic import Dim, Imm, PrimExpr, Symbol, symbols_in


class KernelPrinter(Spelling):
    bare_integer = "int32"

    def __init__(self, module: ModuleSpelling, listing: Listing, name: str) -> None:
        super().__init__(module)
        self.lines, self.name = listing.lines, name
        self.type_variables: list[str] = []
        """The signature's symbols, which the text must declare before the function."""
        self._loops: dict[PrimExpr, Span] = {}

    def line(self, depth: int, text: str) -> None:
        self.lines.append(Line(depth, text, self.name))

    def scalar(self, expr: Dim, tighter_than: int = 0) -> str:
        if isinstance(expr, Load):
            return self._region(Region(expr.buffer, expr.indices))
        return super().scalar(expr, tighter_than)

    def literal(self, literal: Imm) -> str:
        return f"T.bool({literal.value})" if literal.dtype == "bool" else super().literal(literal)

    def attribute(self, value: Any) -> str:
        if not isinstance(value, Buffer):
            return super().attribute(value)
        return self._buffer(value) if value in self.names.assigned else f"T.Buffer({self._layout(value)})"

    def top_level(self, kernel: PrimFunc, depth: int) -> None:
        identifier = self.module.functions.of(self.name, self.name)
        scalars = [param for param in kernel.params if isinstance(param, Symbol)]
        free = [symbol for symbol in kernel.size_symbols if symbol not in set(scalars)]
        self.type_variables = [self.symbol(symbol) for symbol in free if symbol.dtype == "int64"]
        # A TypeVar is an int64, so a buffer with any other symbol is matched in the body.
        narrow = [symbol for symbol in free if symbol.dtype != "int64"]
        matched = [buffer for buffer in kernel.buffers if not set(narrow).isdisjoint(_shape_symbols(buffer))]
        handles = {buffer: self.names.of((buffer, "handle"), f"var_{buffer.name}") for buffer in matched}
        params = [
            f"{self.symbol(param)}: T.{param.dtype}"
            if isinstance(param, Symbol)
            else f"{handles[param]}: T.handle"
            if param in handles
            else f"{self._buffer(param)}: T.Buffer({self._layout(param, in_signature=True)})"
            for param in kernel.params
        ]
        self.line(depth, f"@T.prim_func({'private=True, ' * kernel.is_private}s_tir=True)")
        signature = f"def {identifier}({', '.join(params)}):"
        self.lines.append(Line(depth, signature, self.name, parameters=tuple(params)))
        if identifier != self.name:
            self.line(depth + 1, f"T.func_name({quoted(self.name)})")
        is_implied = kernel.attrs.get("global_symbol") == self.name
        if attrs := kernel.attrs.without("global_symbol") if is_implied else kernel.attrs:
            self.line(depth + 1, f"T.func_attr({self.attribute(attrs)})")
        for symbol in narrow:
            self.line(depth + 1, f"{self.symbol(symbol)} = T.{symbol.dtype}()")
        for buffer, handle in handles.items():
            self.line(depth + 1, f"{self._buffer(buffer)} = T.match_buffer({handle}, {self._layout(buffer)})")
        self._scratch(kernel.scratch, depth + 1)
        self._body(kernel.body, depth + 1)

    def _buffer(self, buffer: Buffer) -> str:
        return self.names.of(buffer, buffer.name)

    def _layout(self, buffer: Buffer, in_signature: bool = False) -> str:
        def size(expr: PrimExpr) -> str:
            """Python evaluates a signature, where it has no parameters yet and cannot add to a TypeVar."""
            text = self.scalar(expr)
            is_plain = not in_signature or isinstance(expr, Imm) or text in self.type_variables
            return text if is_plain else quoted(text)

        scope = f", scope={quoted(buffer.scope)}" * (buffer.scope != "global")
        return f'{parenthesized(map(size, buffer.shape))}, "{buffer.dtype}"{scope}'

    def _region(self, region: Region) -> str:
        extents = (
            f"{self.scalar(part.start)}:{self.scalar(part.stop)}"
            if isinstance(part, Span)
            else self.scalar(part)
            for part in region.extents
        )
        return f"{self._buffer(region.buffer)}[{', '.join(extents) or '()'}]"

    def _scratch(self, buffers: Sequence[Buffer], depth: int) -> None:
        for buffer in buffers:
            self.line(depth, f"{self._buffer(buffer)} = T.sblock_alloc_buffer({self._layout(buffer)})")

    def _body(self, body: Body, depth: int) -> None:
        if not body:
            self.line(depth, "T.evaluate(0)")
        for statement in body:
            self._statement(statement, depth)

    def _statement(self, statement: Stmt, depth: int) -> None:
        match statement:
            case Store(target=target, value=value):
                self.line(depth, f"{self.scalar(target)} = {self.scalar(value)}")
            case Let(var=var, value=value):
                self.line(depth, f"{self.symbol(var)}: T.let[T.{var.dtype}] = {self.scalar(value)}")
            case Allocate(buffer=buffer):
                self.line(depth, f"{self._buffer(buffer)} = T.alloc_buffer({self._layout(buffer)})")
            case Assert(condition=condition, message=message):
                self.line(depth, f"assert {self.scalar(condition)}, {quoted(message)}")
            case While(condition=condition):
                self.line(depth, f"while {self.scalar(condition)}:")
                self._body(statement.body, depth + 1)
            case IfThenElse(condition=condition):
                self.line(depth, f"if {self.scalar(condition)}:")
                self._body(statement.then, depth + 1)
                if statement.otherwise:
                    self.line(depth, "else:")
                    self._body(statement.otherwise, depth + 1)
            case For():
                with self.names.local():
                    self._loop(statement, depth)
            case Block():
                self._block(statement, depth)

    def _loop(self, loop: For, depth: int) -> None:
        nest = [loop]
        while _is_plain(nest[-1]) and len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], For):
            if not _is_plain(inner) or {each.var for each in nest} & set(symbols_in(inner.span.stop)):
                break
            nest.append(inner)
        self._loops.update((each.var, each.span) for each in nest)
        extents = ", ".join(self.scalar(each.span.stop) for each in nest)
        header = f"T.grid({extents})" if len(nest) > 1 else self._range(loop)
        self.line(depth, f"for {', '.join(self.symbol(each.var) for each in nest)} in {header}:")
        self._body(nest[-1].body, depth + 1)

    def _range(self, loop: For) -> str:
        is_range = loop.kind == "serial" and not loop.annotations
        parts = [self.scalar(loop.span.stop)]
        if not _from_zero(loop.span) or loop.step != 1:
            parts.insert(0, self.scalar(loop.span.start))
        if loop.step != 1:
            parts.append(str(loop.step) if is_range else f"step={loop.step}")
        if loop.thread is not None:
            parts.append(f"thread={quoted(loop.thread)}")
        if loop.annotations:
            parts.append(f"annotations={self.attribute(loop.annotations)}")
        return f"{'range' if is_range else 'T.' + loop.kind}({', '.join(parts)})"

    def _block(self, block: Block, depth: int) -> None:
        self.line(depth, f"with T.sblock({quoted(block.name)}):")
        depth += 1
        for are_remapped, axes in groupby(block.axes, self._is_remapped):
            self._axes(list(axes), are_remapped, depth)
        if block.predicate is not None:
            self.line(depth, f"T.where({self.scalar(block.predicate)})")
        self._scratch(block.scratch, depth)
        for window in block.windows:
            source, buffer = self._region(window.source), window.buffer
            self.line(depth, f"{self._buffer(buffer)} = T.match_buffer({source}, {self._layout(buffer)})")
        for access, regions in (("reads", block.reads), ("writes", block.writes)):
            if regions is not None:
                self.line(depth, f"T.{access}({', '.join(map(self._region, regions))})")
        if block.attrs:
            self.line(depth, f"T.sblock_attr({self.attribute(block.attrs)})")
        if block.init:
            self.line(depth, "with T.init():")
            self._body(block.init, depth + 1)
        self._body(block.body, depth)

    def _is_remapped(self, axis: Axis) -> bool:
        span = self._loops.get(axis.value)
        if span is None or axis.kind not in ("spatial", "reduce"):
            return False
        return bool(span.start == axis.domain.start) and bool(span.stop == axis.domain.stop)

    def _axes(self, axes: Sequence[Axis], are_remapped: bool, depth: int) -> None:
        if are_remapped:
            kinds = "".join(axis.kind[0].upper() for axis in axes)
            loops = ", ".join(self.scalar(axis.value) for axis in axes)
            names = ", ".join(self.symbol(axis.var) for axis in axes)
            self.line(depth, f'{names} = T.axis.remap("{kinds}", [{loops}])')
            return
        for axis in axes:
            start, stop = self.scalar(axis.domain.start), self.scalar(axis.domain.stop)
            domain = stop if _from_zero(axis.domain) else f"({start}, {stop})"
            self.line(
                depth, f"{self.symbol(axis.var)} = T.axis.{axis.kind}({domain}, {self.scalar(axis.value)})"
            )


def _shape_symbols(buffer: Buffer) -> Iterator[Symbol]:
    return (symbol for size in buffer.shape for symbol in symbols_in(size))


def _from_zero(span: Span) -> bool:
    return isinstance(span.start, Imm) and span.start.value == 0


def _is_plain(loop: For) -> bool:
    return loop.kind == "serial" and loop.step == 1 and not loop.annotations and _from_zero(loop.span)
