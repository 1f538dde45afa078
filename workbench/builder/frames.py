"""Frames: building IR with `with` blocks and plain Python calls.

Each function of `I` and `R` that changes something hands an action to the active `Frames`. `IRBuilder`
performs it once. A workspace also logs it, to perform it again when an earlier cell changes.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from types import FrameType, TracebackType
from typing import Any, Self, TypeAlias

from workbench.builder.draft import Draft
from workbench.builder.site import call_site, location_of, user_frame
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, Expr, IRModule, Origin, Var
from workbench.ir.expr import emitter

Action: TypeAlias = Callable[[Draft], Any]

_active: ContextVar["Frames | None"] = ContextVar("frames", default=None)


class Frames:
    """Receives the actions of `I` and `R` while it is active."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.is_performing = False
        """Whether one of its actions is running. An action must not reach the frames that perform it."""
        self.latest: Expr | None = None
        """What the user got for a computation, until the next action."""
        self._activations: list[ExitStack] = []

    @staticmethod
    def active() -> "Frames | None":
        frames = _active.get()
        return None if frames is None or frames.is_performing else frames

    def activate(self) -> None:
        self._activations.append(undo := ExitStack())
        undo.enter_context(bulk_work())
        undo.callback(_active.reset, _active.set(self))
        undo.callback(emitter.reset, emitter.set(self.compute))

    def deactivate(self) -> None:
        self._activations.pop().close()

    def perform(self, action: Action, caller: FrameType) -> Any:
        location, name = call_site(caller)
        return self.run(action, Origin(location), name)

    def run(self, action: Action, origin: Origin, name: str) -> Any:
        """Perform `action`. If it binds a value that has no name yet, the value takes `name`."""
        draft = self.draft
        draft.origin, self.latest, emit = origin, None, emitter.set(None)
        try:
            self.is_performing = True
            result = action(draft)
        except WorkbenchError as error:
            # The frames between the user's line and the rule that raised would tell them nothing.
            raise error.at(origin.location).with_traceback(None) from error.__cause__
        finally:
            self.is_performing = False
            emitter.reset(emit)
        if name and isinstance(result, Var) and not result.name:
            draft.rename(result, name)
        return result

    def compute(self, expr: Expr) -> Expr:
        """What the user gets for a computation that they write while these frames are active."""
        if not self.draft.open_functions:
            return expr
        # Between this and the user are at least `written` and the operator.
        bound: Expr = self.perform(lambda draft: draft.compute(expr), user_frame(3))
        self.latest = bound
        return bound

    def claim(self, name: str) -> None:
        """`R.emit` of `latest`, whose result is assigned to `name`."""
        var, self.latest = self.draft.claim_latest(), None
        if name and not var.name:
            self.draft.rename(var, name)


def perform(action: Action) -> Any:
    caller = user_frame(2)  # past this, and the function of `I`, `R` or `T`
    if (frames := _active.get()) is None or frames.is_performing:
        raise WorkbenchError(
            'no frame is open. Use `with ws.function("main"):`, `with ws:` or `with IRBuilder():`.',
            location_of(caller),
        )
    return frames.perform(action, caller)


def claim_if_latest(value: Expr) -> bool:
    """`R.emit(R.add(x, y))` is TVM's usual spelling, and the sum is bound already, so it needs no action."""
    if (frames := _active.get()) is None or frames.latest is not value:
        return False
    frames.claim(call_site(user_frame(2))[1])
    return True


def observe(what: str, query: Action) -> Any:
    """Queries the draft for the user's Python. The cell goes stale if a replay gives another result."""
    seen: list[Any] = []

    def ask(draft: Draft) -> Any:
        answer = query(draft)
        if not seen:
            seen.append(answer)
        elif answer != seen[0]:
            raise WorkbenchError(f"it read {what}, which has changed from {seen[0]} to {answer}")
        return answer

    return perform(ask)


def performing() -> Frames | None:
    """The frames whose action is running."""
    frames = _active.get()
    return frames if frames is not None and frames.is_performing else None


class suspended:
    """Hide the open frames from code that builds IR of its own, such as the parser or a pass."""

    def __enter__(self) -> None:
        self._frames, self._emit = _active.set(None), emitter.set(None)

    def __exit__(self, *_: object) -> None:
        _active.reset(self._frames)
        emitter.reset(self._emit)


class Frame:
    """A `with` block that performs one action on entry and one on exit."""

    def __init__(self, enter: Action, leave: Action) -> None:
        self._enter, self._leave = enter, leave
        self.var: Any = None
        """After the block, the value that it bound: that of an `R.If` or a local function."""
        self.output_vars: tuple[Expr, ...] = ()
        """For a dataflow block, what was given to `R.output`."""

    def __enter__(self) -> Self:
        perform(self._enter)
        open_frames.set((*open_frames.get(), self))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        open_frames.set(open_frames.get()[:-1])
        # An unfinished frame raises errors of its own, which must not hide the error that cut it short.
        with suppress(*([WorkbenchError] if error else [])):
            self.var = perform(self._leave)


open_frames: ContextVar[tuple[Frame, ...]] = ContextVar("open_frames", default=())


def forget_frames() -> None:
    """Resets all frames, after an interrupt that came just as a `with` block was opening or closing."""
    if frames := _active.get():
        frames._activations.clear()  # dropping them ends their bulk work
    _active.set(None)
    emitter.set(None)
    open_frames.set(())


class IRBuilder(Frames):
    """TVM's one-shot builder: open frames inside `with IRBuilder() as builder:`, then `builder.get()`."""

    def __init__(self) -> None:
        super().__init__(Draft())

    def __enter__(self) -> Self:
        self.activate()
        return self

    def __exit__(self, *_: object) -> None:
        self.deactivate()

    def get(self) -> IRModule | BaseFunc:
        """The module or function that the outermost frame made."""
        if self.draft.product is None:
            raise WorkbenchError("the builder has made nothing yet: its outermost frame must close first")
        return self.draft.product

    @staticmethod
    def current() -> Frames:
        if (frames := Frames.active()) is None:
            raise WorkbenchError("no IRBuilder is open")
        return frames

    @staticmethod
    def is_in_scope() -> bool:
        return Frames.active() is not None

    @staticmethod
    def name(name: str, value: Expr) -> Expr:
        """Give a value a name other than that of its Python variable."""

        def rename(draft: Draft) -> None:
            if isinstance(var := draft.function.normalize(value), Var):
                draft.function.rename(var, name)

        perform(rename)
        return value

    @staticmethod
    def name_many(names: Sequence[str], values: Sequence[Expr]) -> list[Expr]:
        return [IRBuilder.name(name, value) for name, value in zip(names, values, strict=True)]
