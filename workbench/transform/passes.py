"""The pass machinery. A pass takes a module and returns another; it never changes its input."""

import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias, overload

from workbench.analysis import check_well_formed
from workbench.builder.blame import blaming
from workbench.builder.frames import suspended
from workbench.builder.rewriter import running_pass
from workbench.builder.site import location_of, user_frame
from workbench.collector import bulk_work
from workbench.errors import Location, WorkbenchError, source_name
from workbench.ir import BaseFunc, Function, IRModule, PrimFunc, as_module
from workbench.ir.foreign import native
from workbench.progress import tracked
from workbench.transform.context import PassContext, PassInfo
from workbench.transform.stages import ANONYMOUS, ConversionError, Stage

__all__ = ["Pass", "PassContext", "Required", "Sequential", "function_pass", "module_pass", "prim_func_pass"]

Transform: TypeAlias = Callable[[IRModule, PassContext], IRModule]
Required: TypeAlias = "Iterable[str | Pass] | None"


class Pass:
    """`required` lists what a `Sequential` runs first: passes, or names of passes in `wb.transform`."""

    def __init__(
        self, name: str, transform: Transform, opt_level: int = 0, required: Required = None
    ) -> None:
        if isinstance(required, str | Pass):
            raise WorkbenchError(f"`required` is a list of passes or of their names, not {required!r}")
        self.name, self.opt_level, self._transform = name, opt_level, transform
        self._required = tuple(map(native, required or ()))

    @property
    def info(self) -> PassInfo:
        names = (each if isinstance(each, str) else each.name for each in self._required)
        return PassInfo(self.opt_level, self.name, tuple(names))

    def __call__(self, mod: IRModule) -> IRModule:
        with blaming(self.name):
            module = as_module(mod)
        context, info = PassContext.current(), self.info
        if self.name not in context.required_pass:
            votes = [each.should_run(module, info) for each in context.instruments]
            if not all(votes):
                return module
        for each in context.instruments:
            each.run_before_pass(module, info)
        token = running_pass.set(self.name)
        try:
            with bulk_work(), suspended(), blaming(self.name):
                module = self._transform(module, context)
        finally:
            running_pass.reset(token)
        for each in context.instruments:
            each.run_after_pass(module, info)
        return module

    def stages(self, module: Any) -> Iterator[Stage]:
        """Runs the pass for a trace: one stage, or one for each pass inside it. It does not raise."""
        start = time.perf_counter()
        try:
            stage = Stage(self.name, self(module), time.perf_counter() - start, made_by=self)
        except ConversionError as error:
            stage = Stage(self.name, made_by=self, unread=error.message.removeprefix(f"{self.name}: "))
        except WorkbenchError as error:
            stage = Stage(self.name, made_by=self, error=error)
        yield stage

    def is_enabled(self, context: PassContext) -> bool:
        """Whether a `Sequential` runs it in this context."""
        return context.enables(self)

    def prerequisites(self) -> Iterator["Pass"]:
        """The passes that this one requires, each after those that it requires itself."""
        for each in self._required:
            required = each if isinstance(each, Pass) else self._named(each)
            yield from required.prerequisites()
            yield required

    def _named(self, name: str) -> "Pass":
        try:
            found = getattr(import_module("workbench.transform"), name)()
        except (AttributeError, TypeError):
            found = None
        if not isinstance(found, Pass):
            raise WorkbenchError(
                f"the pass {self.name} requires {name!r}, but wb.transform.{name}() makes no pass. "
                "List the pass itself in `required`."
            )
        return found

    def __repr__(self) -> str:
        return f"<pass {self.name}>"


def as_pass(value: Any) -> Pass:
    """A pass from what users hand to a `Sequential` or a trace: one of the workbench's, or one of TVM's."""
    if not isinstance(found := native(value), Pass):
        raise WorkbenchError(f"{value!r} is not a pass. Call it to make one, as in DeadCodeElimination().")
    return found


def stages_in_turn(passes: Iterable[Pass], module: Any) -> Iterator[Stage]:
    """The stages of each pass, given the last one's result. They end with the first that has an error."""
    for each in tracked("Running passes", list(passes), lambda each: each.name):
        if module is None:
            yield Stage(each.name, made_by=each, unread="it did not run, since an earlier pass could not")
            continue
        for stage in each.stages(module):
            yield stage
            if stage.error:
                return
            module = stage.result


class Sequential(Pass):
    """Run, in order, those of `passes` that the context enables. A slice of it is a `Sequential` too."""

    def __init__(
        self,
        passes: Iterable[Any] | None = (),
        opt_level: int = 0,
        name: str = ANONYMOUS,
        required: Required = None,
    ) -> None:
        super().__init__(name, self._run, opt_level, required)
        listed = (passes or ()) if isinstance(passes, Iterable | None) else [passes]
        self.passes: tuple[Pass, ...] = (passes,) if isinstance(passes, Pass) else tuple(map(as_pass, listed))

    def schedule(self, context: PassContext) -> Iterator[Pass]:
        """What runs in this context: each enabled pass, after those that it requires."""
        for each in self.passes:
            if each.is_enabled(context):
                yield from each.prerequisites()
                yield each

    def stages(self, module: Any) -> Iterator[Stage]:
        for stage in stages_in_turn(self.schedule(PassContext.current()), module):
            yield stage.inside(self.name)

    def _run(self, module: IRModule, context: PassContext) -> IRModule:
        for each in self.schedule(context):
            module = each(module)
        return module

    def __iter__(self) -> Iterator[Pass]:
        return iter(self.passes)

    def __len__(self) -> int:
        return len(self.passes)

    @overload
    def __getitem__(self, index: int) -> Pass: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Pass:
        if isinstance(index, slice):
            return Sequential(self.passes[index], self.opt_level, self.name, self._required)
        return self.passes[index]

    def __repr__(self) -> str:
        return f"<pass {self.name}: {', '.join(each.name for each in self.passes)}>"


def module_pass(
    pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Required = None
) -> Any:
    """Make a pass of `f(mod, context)`, or a class of passes of one that has `transform_module`."""
    return _decorate(pass_func, "transform_module", lambda transform: transform, opt_level, name, required)


def function_pass(
    pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Required = None
) -> Any:
    """Like `module_pass`, of `f(function, mod, context)` or `transform_function`, for each Relax function."""
    return _decorate(pass_func, "transform_function", partial(for_each, Function), opt_level, name, required)


def prim_func_pass(
    pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Required = None
) -> Any:
    """Like `function_pass`, for each kernel."""
    return _decorate(pass_func, "transform_function", partial(for_each, PrimFunc), opt_level, name, required)


def for_each(kind: type[BaseFunc], transform: Callable[..., BaseFunc]) -> Transform:
    """Applies `transform(function, module, context)` to each function of this kind."""

    def each_function(module: IRModule, context: PassContext) -> IRModule:
        changed = {}
        for name, function in module.functions.items():
            if not isinstance(function, kind):
                continue
            if not isinstance(result := native(transform(function, module, context)), BaseFunc):
                raise WorkbenchError(f"it must return a function for `{name}`, not {type(result).__name__}")
            if result is not function:
                changed[name] = result
        return module.with_functions(changed) if changed else module

    return each_function


def until_unchanged(module: IRModule, step: Callable[[IRModule], IRModule]) -> IRModule:
    """Repeats `step` until it reaches a fixed point."""
    while (result := step(module)).functions != module.functions:
        module = result
    return module


def _decorate(
    target: Any,
    method: str,
    adapt: Callable[[Any], Transform],
    opt_level: int,
    name: str | None,
    required: Required,
) -> object:
    if target is None:  # as in `@module_pass(opt_level=1)`
        return lambda pass_func: _decorate(pass_func, method, adapt, opt_level, name, required)
    if not (hasattr(target, method) if isinstance(target, type) else callable(target)):
        raise WorkbenchError(f"a pass is made of a function, or of a class with `{method}`; not {target!r}")
    title: str = name or str(getattr(target, "__name__", type(target).__name__))
    written_at = location_of(user_frame())
    if not isinstance(target, type):
        return Pass(title, partial(_run_checked, adapt(target), title, written_at), opt_level, required)

    class Decorated(Pass):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            if args and isinstance(args[0], IRModule | BaseFunc) and target.__init__ is object.__init__:
                raise WorkbenchError(f"{title} is a class of passes: write {title}()(mod)")
            self._instance = target(*args, **kwargs)
            transform = adapt(getattr(self._instance, method))
            super().__init__(title, partial(_run_checked, transform, title, written_at), opt_level, required)

        def __getattr__(self, attribute: str) -> Any:
            return getattr(object.__getattribute__(self, "_instance"), attribute)

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(Decorated, attribute, getattr(target, attribute))
    return Decorated


def _run_checked(
    transform: Transform, name: str, written_at: Location, module: IRModule, context: PassContext
) -> IRModule:
    try:
        with blaming(name):
            return _checked(native(transform(module, context)), name)
    except WorkbenchError as error:
        line = _line_reached(error, written_at.source) or written_at
        if error.pass_name == name and str(error.at(line).location) != str(line):
            error.message += f"\n  in the pass, at {line}: {line.text.strip()}"
        raise


def _checked(result: object, name: str) -> IRModule:
    if not isinstance(result, IRModule):
        raise WorkbenchError(f"the pass {name} must return a module, not {type(result).__name__}")
    try:
        check_well_formed(result)
    except WorkbenchError as error:
        error.message = f"the pass {name} left the module {error.message}"
        raise
    return result


def _line_reached(error: BaseException, source: str) -> Location | None:
    """The last line of `source` that ran on the way to an error, or to the one that it rewords."""
    for each in filter(None, (error.__context__, error)):
        for frame in reversed(traceback.extract_tb(each.__traceback__)):
            if source_name(frame.filename) == source:
                return Location(source, frame.lineno or 0, frame.line or "")
    return None
