"""The settings that passes run under, and the instruments that watch them."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from workbench.errors import WorkbenchError
from workbench.ir import IRModule

if TYPE_CHECKING:
    from workbench.transform.passes import Pass


@dataclass(frozen=True, slots=True)
class PassInfo:
    """A pass's optimisation level, its name, and the names of the passes that it requires."""

    opt_level: int
    name: str
    required: tuple[str, ...] = ()


class PassInstrument:
    """Watches the passes that run in a `PassContext`. Override whichever methods are needed."""

    def enter_pass_ctx(self) -> None: ...

    def exit_pass_ctx(self) -> None: ...

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """A pass is skipped if any instrument says no, unless the context requires it."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None: ...

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None: ...


class PassContext:
    """Settings for the passes that run inside `with PassContext(...):`."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = (),
        disabled_pass: Iterable[str] | None = (),
        instruments: Iterable[PassInstrument] | None = (),
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(required_pass, str) or isinstance(disabled_pass, str):
            raise WorkbenchError('passes are required or disabled by a list of names, such as ["FuseOps"]')
        self.opt_level, self.config = opt_level, dict(config or {})
        self.required_pass = frozenset(required_pass or ())
        self.disabled_pass = frozenset(disabled_pass or ())
        self.instruments = tuple(instruments or ())
        for each in self.instruments:
            if not isinstance(each, PassInstrument):
                raise WorkbenchError(
                    f"{each!r} is not an instrument. Make an instance of a class that has @pass_instrument."
                )
        self._exits: list[ExitStack] = []

    @staticmethod
    def current() -> "PassContext":
        return _context.get() or PassContext()

    def __enter__(self) -> Self:
        with ExitStack() as exits:  # so that an instrument that raises leaves no other one open
            for each in self.instruments:
                each.enter_pass_ctx()
                exits.callback(each.exit_pass_ctx)
            exits.callback(_context.reset, _context.set(self))
            self._exits.append(exits.pop_all())
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.pop().close()

    def enables(self, candidate: "Pass") -> bool:
        is_wanted = candidate.name in self.required_pass or candidate.opt_level <= self.opt_level
        return is_wanted and candidate.name not in self.disabled_pass


_context: ContextVar[PassContext | None] = ContextVar("pass_context", default=None)
