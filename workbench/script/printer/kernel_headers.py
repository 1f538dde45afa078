"""The lines that open a kernel: its signature, its attributes, and the declarations of its symbols."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set

from workbench.ir.kernel import (
    Allocate,
    Attr,
    Block,
    Buffer,
    DeclBuffer,
    For,
    PrimFunc,
    Stmt,
    statements,
    subexpressions,
    symbols_defined_by,
)
from workbench.ir.kernel_exprs import LetExpr
from workbench.script.printer.kernel_spelling import KernelSpelling
from workbench.script.printer.listing import Line, Listing
from workbench.script.printer.spelling import ModuleSpelling, quoted
from workbench.symbolic import Imm, Symbol, symbols_in

KEPT_AS_TEXT = "# The workbench could not read this kernel, and keeps its text."


class HeaderPrinter(KernelSpelling):
    def __init__(self, module: ModuleSpelling, listing: Listing, name: str) -> None:
        super().__init__(module)
        self.lines, self.name = listing.lines, name
        self.env_threads: dict[Symbol, For] = {}
        """The threads that are declared before they are launched, each with one of its launches."""
        self._s_tir = True

    def line(self, depth: int, text: str) -> None:
        self.lines.append(Line(depth, text, self.name))

    def header(self, kernel: PrimFunc, depth: int) -> None:
        everything = list(statements(kernel.body))
        self._s_tir = kernel.s_tir or bool(kernel.scratch) or any(isinstance(x, Block) for x in everything)
        if text := kernel.unparsed:
            self.type_variables = list(text.type_variables)
            self._definition(kernel, text.signature, (), depth)
        else:
            self._signature(kernel, depth)
            self._declarations(kernel, everything, depth + 1)

    def _definition(self, kernel: PrimFunc, signature: str, params: Sequence[str], depth: int) -> None:
        identifier = self.module.functions.of(self.name, self.name)
        options = ", ".join(["private=True"] * kernel.is_private + ["s_tir=True"] * self._s_tir)
        self.line(depth, f"@T.prim_func({options})" if options else "@T.prim_func")
        self.lines.append(Line(depth, f"def {identifier}{signature}:", self.name, parameters=tuple(params)))
        if kernel.unparsed:
            self.line(depth + 1, KEPT_AS_TEXT)
        if identifier != self.name:
            self.line(depth + 1, f"T.func_name({quoted(self.name)})")
        is_implied = kernel.attrs.get("global_symbol") == self.name
        if attrs := kernel.attrs.without("global_symbol") if is_implied else kernel.attrs:
            self.line(depth + 1, f"T.func_attr({self.attribute(attrs)})")

    def _signature(self, kernel: PrimFunc, depth: int) -> None:
        scalars = {param for param in kernel.params if isinstance(param, Symbol)}
        uses = Counter(symbol for buffer in kernel.buffers for symbol in _symbols_of(buffer))
        implied = {x for buffer in kernel.buffers for x in self.implied_symbols(buffer) if uses[x] == 1}
        free = [symbol for symbol in uses if symbol not in scalars and symbol not in implied]
        self.implied = implied - scalars
        # A TypeVar is an int64, so a buffer with any other symbol is matched in the body.
        wide = {symbol for symbol in free if symbol.dtype == "int64"}
        matched = [buffer for buffer in kernel.buffers if not self._fits_signature(buffer, wide, scalars)]
        in_signature = {x for buffer in kernel.buffers if buffer not in matched for x in _symbols_of(buffer)}
        self.type_variables = [self.symbol(symbol) for symbol in free if symbol in in_signature]
        handles = {buffer: self.names.of((buffer, "handle"), f"var_{buffer.name}") for buffer in matched}
        params = [
            f"{self.symbol(param)}: {self.symbol_type(param)}"
            if isinstance(param, Symbol)
            else f"{handles[param]}: T.handle"
            if param in handles
            else f"{self.buffer(param)}: T.Buffer({self.buffer_type(param, in_signature=True)})"
            for param in kernel.params
        ]
        result = "" if kernel.result is None else f" -> T.{kernel.result}"
        self._definition(kernel, f"({', '.join(params)}){result}", params, depth)
        for symbol in free:
            if symbol not in in_signature:
                self.line(depth + 1, self.declaration(symbol))
        for buffer, handle in handles.items():
            self.line(
                depth + 1, f"{self.buffer(buffer)} = T.match_buffer({handle}, {self.buffer_type(buffer)})"
            )

    def _fits_signature(self, buffer: Buffer, wide: Set[Symbol], scalars: Set[Symbol]) -> bool:
        """A size may be quoted there. A stride or an offset must be a number, a TypeVar or implied."""
        sizes = {symbol for size in buffer.shape for symbol in symbols_in(size)}
        return sizes <= wide | scalars and all(
            isinstance(part, Imm)
            or part in wide
            or (part in self.implied and (part is buffer.elem_offset or part.dtype == "int32"))
            for part in buffer.placement
        )

    def _declarations(self, kernel: PrimFunc, everything: Sequence[Stmt], depth: int) -> None:
        """Declare the names that no statement introduces in its own text."""
        outer = {*kernel.params, *symbols_defined_by(kernel.params)}
        defined = {*outer, *kernel.scratch, *(name for each in everything for name in each.definitions)}
        hinted = [name for each in everything for name in _names_in_hints(each)]
        hinted += (symbol for buffer in kernel.scratch for symbol in buffer.layout_symbols)
        windows = [x.buffer for each in everything if isinstance(each, Block) for x in each.windows]
        uses = Counter(symbol for buffer in windows for symbol in buffer.layout_symbols)
        by_windows = set(uses) - outer - {x for each in everything for x in _own_definitions(each)}
        self.implied |= {
            x for each in windows for x in self.implied_symbols(each) if x in by_windows and uses[x] == 1
        }
        symbols = [
            *(symbol for symbol in uses if symbol in by_windows and symbol not in self.implied),
            *(name for name in hinted if isinstance(name, Symbol) and name not in defined),
            *reversed([x.var for x in subexpressions(kernel.body) if isinstance(x, LetExpr)]),
        ]
        for symbol in dict.fromkeys(symbols):
            if symbol not in outer:
                self.line(depth, self.declaration(symbol))
        for buffer in dict.fromkeys(x for x in hinted if isinstance(x, Buffer) and x not in defined):
            if all(symbol in self.names.assigned for symbol in _symbols_of(buffer)):
                self.line(depth, f"{self.buffer(buffer)} = T.Buffer({self.buffer_type(buffer)})")
        launches = [x for x in everything if isinstance(x, For) and x.kind == "launch_thread"]
        counts = Counter(loop.var for loop in launches)
        counts.update(name for name in hinted if isinstance(name, Symbol))  # a hint may precede the launch
        self.env_threads = {
            x.var: x for x in launches if counts[x.var] > 1 or x.var.dtype != x.span.stop.dtype
        }
        for var, loop in self.env_threads.items():
            self.line(depth, f'{self.symbol(var)} = T.env_thread({quoted(str(loop.thread))}, "{var.dtype}")')


def _symbols_of(buffer: Buffer) -> Iterator[Symbol]:
    return (symbol for size in (*buffer.shape, *buffer.placement) for symbol in symbols_in(size))


def _own_definitions(statement: Stmt) -> Sequence[Buffer | Symbol]:
    """Those that its text introduces by name, which the strides and offsets of windows are not."""
    return [axis.var for axis in statement.axes] if isinstance(statement, Block) else statement.definitions


def _names_in_hints(statement: Stmt) -> Iterator[Buffer | Symbol]:
    """Those in the places where TVM's passes may leave a name that nothing defines."""
    match statement:
        case Attr(node=Symbol() | Buffer() as name):
            yield name
        case DeclBuffer(buffer=buffer):
            yield from _symbols_of(buffer)
        case Allocate(buffer=buffer):
            yield from buffer.layout_symbols
        case Block():
            yield from (symbol for buffer in statement.scratch for symbol in buffer.layout_symbols)
            for region in (*(statement.reads or ()), *(statement.writes or ())):
                yield from region.names
