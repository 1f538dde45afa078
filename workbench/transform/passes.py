"""The pass machinery. A pass takes a module and returns another; it never changes its input."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar, Token
from functools import partial
from typing import Any, Self

from workbench.analysis import check_well_formed
from workbench.builder.blame import blaming
from workbench.builder.frames import suspended
from workbench.builder.rewriter import running_pass
from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, Function, IRModule, as_module


class PassContext:
    """Settings for the passes that run inside `with PassContext(...):`."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] = (),
        disabled_pass: Iterable[str] = (),
        *,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level, self.config = opt_level, dict(config or {})
        self.required_pass, self.disabled_pass = frozenset(required_pass), frozenset(disabled_pass)
        self._tokens: list[Token[PassContext | None]] = []

    @staticmethod
    def current() -> "PassContext":
        return _context.get() or PassContext()

    def __enter__(self) -> Self:
        self._tokens.append(_context.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _context.reset(self._tokens.pop())

    def enables(self, candidate: "Pass") -> bool:
        is_wanted = candidate.name in self.required_pass or candidate.opt_level <= self.opt_level
        return is_wanted and candidate.name not in self.disabled_pass


_context: ContextVar[PassContext | None] = ContextVar("pass_context", default=None)


class Pass:
    def __init__(
        self, name: str, transform: Callable[[IRModule, PassContext], IRModule], opt_level: int = 0
    ) -> None:
        self.name, self.opt_level, self._transform = name, opt_level, transform

    def __call__(self, mod: IRModule) -> IRModule:
        token = running_pass.set(self.name)
        try:
            with suspended(), blaming(self.name):
                return self._transform(as_module(mod), PassContext.current())
        finally:
            running_pass.reset(token)

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


class Sequential(Pass):
    """Run, in order, those of `passes` that the context enables."""

    def __init__(self, passes: Iterable[Pass] = (), opt_level: int = 0, name: str = "sequential") -> None:
        super().__init__(name, self._run, opt_level)
        self.passes = (passes,) if isinstance(passes, Pass) else tuple(passes)
        for each in self.passes:
            if not isinstance(each, Pass):
                raise WorkbenchError(
                    f"{each!r} is not a pass. Call it to make one, as in DeadCodeElimination()."
                )

    def _run(self, module: IRModule, context: PassContext) -> IRModule:
        for each in filter(context.enables, self.passes):
            module = each(module)
        return module


def module_pass(
    pass_func: Callable[[IRModule, PassContext], IRModule] | None = None,
    opt_level: int = 0,
    name: str | None = None,
) -> Any:
    """Make a pass of `f(mod, context)`. What it returns is checked to be a well-formed module."""
    if pass_func is None:
        return partial(module_pass, opt_level=opt_level, name=name)
    title = name or pass_func.__name__

    def checked(module: IRModule, context: PassContext) -> IRModule:
        result = pass_func(module, context)
        if not isinstance(result, IRModule):
            raise WorkbenchError(f"the pass {title} must return a module, not {type(result).__name__}")
        try:
            check_well_formed(result)
        except WorkbenchError as error:
            raise WorkbenchError(
                f"the pass {title} left the module {error.message}", error.location
            ) from None
        return result

    return Pass(title, checked, opt_level)


def function_pass(
    pass_func: Callable[[Function, IRModule, PassContext], BaseFunc] | None = None,
    opt_level: int = 0,
    name: str | None = None,
) -> Any:
    """Make a pass of `f(function, mod, context)`, which is applied to each Relax function."""
    if pass_func is None:
        return partial(function_pass, opt_level=opt_level, name=name)

    def each_function(module: IRModule, context: PassContext) -> IRModule:
        return module.with_functions(
            {key: pass_func(f, module, context) for key, f in module.relax_functions().items()}
        )

    return module_pass(each_function, opt_level, name or pass_func.__name__)
