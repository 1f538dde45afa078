"""A kernel while it is being built. The `T` frames and the parser both act on it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from workbench import limits
from workbench.analysis.kernels import check_kernel
from workbench.errors import Location, WorkbenchError
from workbench.ir import NO_ATTRS, Attrs
from workbench.ir.kernel import Allocate, Attr, Block, Body, Buffer, For, IfThenElse, PrimFunc, Span, Stmt
from workbench.symbolic import PrimExpr, Symbol


@dataclass(slots=True)
class _Open:
    """A body that is being filled, and the statement that will hold it in its field `part`."""

    owner: Any
    part: str
    statements: list[Stmt] = field(default_factory=list)


class KernelBuilder:
    def __init__(self, is_private: bool) -> None:
        self.name: str | None = None
        self.location: Location | None = None
        """The line of the statements that are added next."""
        self.result: str | None = None
        self.s_tir = True
        self.hoists_allocations = True
        """Whether `T.alloc_buffer` at the head of a block means scratch, as it did up to TVM 0.23."""
        self.env_threads: dict[Symbol, str] = {}
        self._is_private = is_private
        self._attrs = NO_ATTRS
        self._params: list[Buffer | Symbol] = []
        self._open = [_Open(PrimFunc((), ()), "body")]

    # The signature

    def add_param(self, param: Buffer | Symbol) -> None:
        self._params.append(param)

    def match_handle(self, handle: Symbol, buffer: Buffer) -> None:
        """Put `buffer` in the place of a parameter that was declared as `T.handle`."""
        positions = [position for position, param in enumerate(self._params) if param is handle]
        if not positions or handle.dtype != "handle":
            raise WorkbenchError(f"`{handle.name}` is not a T.handle parameter that is still unmatched")
        self._params[positions[0]] = buffer

    def add_attrs(self, attrs: Attrs) -> None:
        if self._is_private and "global_symbol" in attrs:
            raise WorkbenchError("a private function cannot have a global_symbol")
        self._attrs = self._attrs.updated(attrs)

    # Statements

    def add(self, statement: Stmt) -> None:
        if self._open[-1].part == "":
            raise WorkbenchError("`with T.If(...):` holds only `with T.Then():` and `with T.Else():`")
        self._open[-1].statements.append(replace(statement, location=statement.location or self.location))

    def begin(self, statement: Stmt, part: str = "body") -> None:
        """Start a statement. What is added until `end` becomes its field `part`, unless that is ""."""
        limits.SCOPE_DEPTH.check(sum(opened.owner is not None for opened in self._open))
        self._open.append(_Open(replace(statement, location=self.location), part))

    def end(self) -> None:
        closed = self._open.pop()
        self.add(replace(closed.owner, **{closed.part: tuple(closed.statements)} if closed.part else {}))

    def begin_part(self, kind: type[Block | IfThenElse], part: str) -> None:
        """Start a second body of the innermost statement: a block's `init`, or a branch."""
        owner = self._open[-1].owner
        if not isinstance(owner, kind) or getattr(owner, part):
            frame = "T.sblock" if kind is Block else "T.If"
            raise WorkbenchError(f"this must come once, directly inside `with {frame}(...):`")
        self._open.append(_Open(None, part))

    def end_part(self) -> None:
        closed = self._open.pop()
        body: Body = tuple(closed.statements)
        self._open[-1].owner = replace(self._open[-1].owner, **{closed.part: body})

    def update_block(self, change: Callable[[Block], Block]) -> None:
        if not isinstance(block := self._open[-1].owner, Block):
            raise WorkbenchError("this must be directly inside `with T.sblock(...):`")
        self._open[-1].owner = change(block)

    def loop_span(self, var: PrimExpr) -> Span:
        for opened in self._open:
            if isinstance(loop := opened.owner, For) and loop.var is var:
                return loop.span
        raise WorkbenchError(f"`{var}` is not the variable of an enclosing loop")

    def add_scratch(self, buffer: Buffer) -> None:
        """Give the buffer to the innermost block, or else to the kernel."""
        opened = next(each for each in reversed(self._open) if isinstance(each.owner, Block | PrimFunc))
        opened.owner = replace(opened.owner, scratch=(*opened.owner.scratch, buffer))

    def allocate(self, buffer: Buffer, annotations: Attrs) -> None:
        is_at_head = isinstance(self._open[-1].owner, Block | PrimFunc) and not self._open[-1].statements
        if is_at_head and self.hoists_allocations and not annotations:
            self.add_scratch(buffer)
        else:
            self.add(Allocate(buffer, annotations))

    def allocate_before_attrs(self, described: Buffer) -> bool:
        """If the buffer just allocated is the one that the open `Attr`s describe, allocate it before them.

        TVM's passes may leave a fragment's allocation inside its attributes, and its uses after them.
        """
        level = len(self._open) - 1
        while isinstance(owner := self._open[level].owner, Attr) and owner.node is described:
            level -= 1
        match [each for opened in self._open[level + 1 :] for each in opened.statements]:
            case [Allocate(buffer=new) as allocation] if (new.shape, new.dtype) == (
                described.shape,
                described.dtype,
            ):
                self._open[-1].statements.clear()
                self._open[level].statements.append(replace(allocation, buffer=described))
                return True
        return False

    def finish(self) -> PrimFunc:
        attrs = self._attrs
        if self.name and not self._is_private and "global_symbol" not in attrs:
            attrs = attrs.updated({"global_symbol": self.name})
        root = self._open[0]
        body = tuple(root.statements)
        kernel = PrimFunc(tuple(self._params), body, root.owner.scratch, attrs, self.result, self.s_tir)
        check_kernel(kernel)
        return kernel
