"""`return`, `break` and `continue`, as flags. A jump sets one, and what it would skip tests it."""

from dataclasses import dataclass, replace
from functools import reduce

from workbench.ir.kernel import (
    Allocate,
    Body,
    Break,
    Buffer,
    Continue,
    For,
    IfThenElse,
    Load,
    PrimFunc,
    Return,
    Stmt,
    Store,
    While,
    statements,
)
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.lowering.forms import launch_level, map_bodies, unsupported
from workbench.symbolic import Apply, PrimExpr, literal


def without_jumps(kernel: PrimFunc, result: Buffer | None) -> PrimFunc:
    """`result` becomes a scratch buffer of the kernel, which a `return` stores its value in."""
    if result is not None:
        kernel = replace(kernel, scratch=(*kernel.scratch, result))
    if not any(isinstance(each, Return | Break | Continue) for each in statements(kernel.body)):
        return kernel
    return replace(kernel, body=_Flags({}, result).ended_by(Return, kernel.body))


def _jumps_in(body: Body) -> set[type[Stmt]]:
    """The kinds of jump that leave `body`."""
    found: set[type[Stmt]] = set()
    for statement in body:
        if isinstance(statement, Return | Break | Continue):
            found.add(type(statement))
        elif not launch_level(statement):
            inner = set[type[Stmt]]().union(*map(_jumps_in, statement.bodies))
            found |= inner & {Return} if isinstance(statement, For | While) else inner
    return found


@dataclass(frozen=True, slots=True)
class _Flags:
    taken: dict[type[Stmt], Load]
    """For each kind of jump, the flag that says whether it has been taken."""
    result: Buffer | None

    def ended_by(self, jump: type[Stmt], body: Body) -> Body:
        """`body`, at the end of which this kind of jump lands."""
        declared, inner = self._with_flag(jump, body)
        return *declared, *inner._body(body)

    def _with_flag(self, jump: type[Stmt], body: Body) -> tuple[Body, "_Flags"]:
        if jump not in _jumps_in(body):
            return (), self
        flag = Load(Buffer(f"did_{jump.__name__.lower()}", (), "bool"), ())
        return (Allocate(flag.buffer), Store(flag, literal(False))), replace(
            self, taken={**self.taken, jump: flag}
        )

    def _none_taken(self, jumps: set[type[Stmt]]) -> PrimExpr:
        flags: list[PrimExpr] = [flag for jump, flag in self.taken.items() if jump in jumps]
        return Apply("not", (reduce(lambda *pair: Apply("or", pair, "bool"), flags),), "bool")

    def _body(self, body: Body) -> Body:
        made: list[Stmt] = []
        for position, statement in enumerate(body):
            made += self._statement(statement)
            if (jumps := _jumps_in((statement,)).intersection(self.taken)) and (rest := body[position + 1 :]):
                return *made, IfThenElse(self._none_taken(jumps), self._body(rest))
        return tuple(made)

    def _statement(self, statement: Stmt) -> Body:
        match statement:
            case Return(value=value) if self.result is not None:
                stored = Store(Load(self.result, ()), kernel_scalar(value, self.result.dtype))
                return replace(stored, location=statement.location), Store(self.taken[Return], literal(True))
            case Break() | Continue() if type(statement) not in self.taken:
                message = "`break` and `continue` cannot leave a loop that is bound to threads"
                return (replace(unsupported(message), location=statement.location),)
            case Return() | Break() | Continue():
                return (Store(self.taken[type(statement)], literal(True)),)
            case For() if launch_level(statement):  # a `return` ends only the thread that reaches it
                return (replace(statement, body=_Flags({}, None).ended_by(Return, statement.body)),)
            case For() | While():
                return self._loop(statement)
        return (map_bodies(statement, self._body),)

    def _loop(self, loop: For | While) -> Body:
        declared, inner = self._with_flag(Break, loop.body)
        body = inner.ended_by(Continue, loop.body)
        if not (exits := _jumps_in(loop.body) - {Continue}):
            return (replace(loop, body=body),)
        goes_on = inner._none_taken(exits)
        if isinstance(loop, While):
            return *declared, replace(
                loop, condition=Apply("and", (goes_on, loop.condition), "bool"), body=body
            )
        return *declared, replace(loop, body=(IfThenElse(goes_on, body),))
