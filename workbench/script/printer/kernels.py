"""The lines of a kernel."""

from collections.abc import Sequence
from itertools import groupby

from workbench.ir.kernel import (
    Allocate,
    Assert,
    Attr,
    Axis,
    Block,
    Body,
    Break,
    Buffer,
    Continue,
    DeclBuffer,
    Evaluate,
    For,
    IfThenElse,
    Let,
    PrimFunc,
    Return,
    Span,
    Stmt,
    Store,
    While,
)
from workbench.ir.kernel_exprs import Intrinsic
from workbench.script.printer.kernel_headers import HeaderPrinter
from workbench.script.printer.listing import Listing
from workbench.script.printer.spelling import ModuleSpelling, quoted
from workbench.symbolic import Imm, PrimExpr, symbols_in


class KernelPrinter(HeaderPrinter):
    def __init__(self, module: ModuleSpelling, listing: Listing, name: str) -> None:
        super().__init__(module, listing, name)
        self._loops: dict[PrimExpr, Span] = {}

    def top_level(self, kernel: PrimFunc, depth: int) -> None:
        self.header(kernel, depth)
        if kernel.unparsed:
            for line in kernel.unparsed.lines or ["pass"]:
                self.line(depth + 1, line)
        else:
            self._scratch(kernel.scratch, depth + 1)
            self._body(kernel.body, depth + 1)

    def _scratch(self, buffers: Sequence[Buffer], depth: int) -> None:
        for buffer in buffers:
            self.line(depth, f"{self.buffer(buffer)} = T.sblock_alloc_buffer({self.buffer_type(buffer)})")

    def _body(self, body: Body, depth: int) -> None:
        if not body:
            self.line(depth, "T.evaluate(0)")
        for position, statement in enumerate(body, 1):
            self._statement(statement, depth, is_last=position == len(body))

    def _statement(self, statement: Stmt, depth: int, is_last: bool) -> None:
        match statement:
            case Store(target=target, value=value):
                self.line(depth, f"{self.scalar(target)} = {self.scalar(value)}")
            case Let(var=var, value=value):
                stated = (
                    self.symbol_type(var) if statement.is_local_scalar else f"T.let[{self.symbol_type(var)}]"
                )
                self.line(depth, f"{self.symbol(var)}: {stated} = {self.scalar(value)}")
            case Allocate():
                self.line(depth, self._allocation(statement))
            case DeclBuffer(buffer=buffer, data=data):
                arguments = f"{self.buffer_type(buffer)}, data={self.scalar(data)}"
                self.line(depth, f"{self.buffer(buffer)} = T.decl_buffer({arguments})")
            case Evaluate(value=value):
                self.line(
                    depth,
                    self.scalar(value)
                    if isinstance(value, Intrinsic)
                    else f"T.evaluate({self.scalar(value)})",
                )
            case Return(value=value):
                self.line(depth, f"return {self.scalar(value)}")
            case Break() | Continue():
                self.line(depth, type(statement).__name__.lower())
            case Assert(condition=condition):
                self.line(depth, f"assert {self.scalar(condition)}, {self._message(statement)}")
            case Attr(node=node, key=key, value=value):
                about = self.scalar(node) if isinstance(node, PrimExpr) else self.attribute(node)
                self._scope(
                    f"T.attr({about}, {quoted(key)}, {self.scalar(value)})",
                    "",
                    statement.body,
                    depth,
                    is_last,
                )
            case For(kind="launch_thread"):
                self._launch(statement, depth, is_last)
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

    def _allocation(self, statement: Allocate) -> str:
        buffer = statement.buffer
        is_plain = not (statement.annotations or buffer.placement or buffer.align or buffer.offset_factor)
        is_variable = buffer.is_scalar and (buffer.scope, buffer.layout, buffer.index_dtype) == (
            "local",
            "tile",
            "int32",
        )
        if is_plain and is_variable:
            self.variables.add(buffer)
            return f"{self.buffer(buffer)}: T.{buffer.dtype}"
        hints = f", annotations={self.attribute(statement.annotations)}" if statement.annotations else ""
        return f"{self.buffer(buffer)} = T.alloc_buffer({self.buffer_type(buffer)}{hints})"

    def _message(self, check: Assert) -> str:
        parts = check.parts if "".join(check.parts) == check.message and check.parts else (check.message,)
        if check.kind == "RuntimeError" and len(parts) == 1:
            return quoted(check.message)
        return f"({quoted(check.kind)}, {self.attribute(parts)})"

    def _scope(self, call: str, name: str, body: Body, depth: int, is_last: bool) -> None:
        """As in TVM, a scope that lasts to the end of its body is written with no `with` and no indent."""
        if is_last:
            self.line(depth, f"{name} = {call}" if name else call)
        else:
            self.line(depth, f"with {call} as {name}:" if name else f"with {call}:")
        self._body(body, depth + (not is_last))

    def _launch(self, loop: For, depth: int, is_last: bool) -> None:
        extent = self.scalar(loop.span.stop)
        with self.names.local():
            var = self.symbol(loop.var)
            thread, name = (var, "") if loop.var in self.env_threads else (quoted(str(loop.thread)), var)
            self._scope(f"T.launch_thread({thread}, {extent})", name, loop.body, depth, is_last)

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
        self.line(depth, f"with T.sblock({quoted(block.name)}{', no_realize=True' * block.no_realize}):")
        depth += 1
        for are_remapped, axes in groupby(block.axes, self._is_remapped):
            self._axes(list(axes), are_remapped, depth)
        if block.predicate is not None:
            self.line(depth, f"T.where({self.scalar(block.predicate)})")
        self._scratch(block.scratch, depth)
        for window in block.windows:
            source, buffer = self.region(window.source), window.buffer
            self.line(depth, f"{self.buffer(buffer)} = T.match_buffer({source}, {self.buffer_type(buffer)})")
        for access, regions in (("reads", block.reads), ("writes", block.writes)):
            if regions is not None:
                self.line(depth, f"T.{access}({', '.join(map(self.region, regions))})")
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


def _from_zero(span: Span) -> bool:
    return isinstance(span.start, Imm) and span.start.value == 0


def _is_plain(loop: For) -> bool:
    return loop.kind == "serial" and loop.step == 1 and not loop.annotations and _from_zero(loop.span)
