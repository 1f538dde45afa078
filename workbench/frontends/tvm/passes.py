"""TVM's passes as the workbench's."""

import copy
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import tvm

from workbench.errors import WorkbenchError
from workbench.frontends.tvm.catalogue import is_published
from workbench.frontends.tvm.modules import explained, for_a_pass, read
from workbench.frontends.tvm.nesting import Instrument, Run, Watcher
from workbench.frontends.tvm.settings import Settings
from workbench.frontends.tvm.snapshots import Snapshot
from workbench.ir import IRModule
from workbench.transform import Pass, PassContext
from workbench.transform.stages import ANONYMOUS, ConversionError, Stage

_WRITES_TO_NODES = {"UpdateVDevice"}
"""Every pass gets its own table of functions, but these overwrite the types inside the functions too."""


class TvmPass(Pass):
    """`theirs` is TVM's pass. It runs under `settings`, or else under those that are current when it runs."""

    def __init__(self, theirs: Any, settings: Settings | None = None) -> None:
        super().__init__(str(theirs.info.name), self._result, theirs.info.opt_level)
        self.theirs, self.settings = theirs, settings

    def is_enabled(self, context: PassContext) -> bool:
        settings = self._settings(context)
        return PassContext(settings.opt_level, settings.required_pass, settings.disabled_pass).enables(self)

    def stages(self, module: Any) -> Iterator[Stage]:
        found: list[Stage] = []

        def record(module: Any, context: PassContext) -> Any:
            found.extend(self._stages(module, context, opens=not is_published(self.name)))
            return found[-1].result if isinstance(found[-1].result, IRModule) else module

        if isinstance(module, IRModule):
            Pass(self.name, record, self.opt_level)(module)  # so that the workbench's instruments see it
        else:
            record(module, PassContext.current())
        return iter(found or [Stage(self.name, module, made_by=self)])

    def _settings(self, context: PassContext) -> Settings:
        return self.settings or Settings.of_tvm().under(context)

    def _result(self, module: IRModule, context: PassContext) -> IRModule:
        (stage,) = self._stages(module, context, opens=False)
        if stage.error or stage.unread:
            raise stage.error or ConversionError(str(stage.unread))
        assert isinstance(stage.result, IRModule)
        return stage.result

    def _stages(self, module: Any, context: PassContext, *, opens: bool) -> list[Stage]:
        settings = self._settings(context)
        try:
            before = for_a_pass(module)
        except ConversionError as error:
            return [Stage(self.name, made_by=self, unread=error.message)]
        run, watcher, failure = Run(self.name, before, settings, self.theirs), Watcher(before), None
        given = copy.deepcopy(before.module) if self.name in _WRITES_TO_NODES else before.module.clone()
        start = time.perf_counter()
        try:
            with settings.entered([Instrument(watcher)] if opens else []):
                result = self.theirs(given)
            run.seconds = time.perf_counter() - start
            run.after = Snapshot(result)
        except Exception as error:
            failure = error
        run.inner = watcher.runs[0].inner if watcher.runs else []
        return list(stages_of(run.leaves(), module if isinstance(module, IRModule) else None, failure))


def stages_of(
    leaves: Iterable[tuple[tuple[str, ...], Run]], earlier: IRModule | None, failure: BaseException | None
) -> Iterator[Stage]:
    """Reads the result of each run. `earlier` came before the first, and `failure` ended the last."""
    printed: Snapshot | None = None  # `earlier`, as TVM has it
    for position, (parents, run) in enumerate(leaves):
        if position == 0 and earlier is not None:
            printed = run.before
        made_by = TvmPass(run.theirs, run.settings) if run.theirs is not None else None
        named = tuple(name for name in parents if name != ANONYMOUS)
        stage = Stage(run.name, None, run.seconds, named, made_by)
        if run.after is None:
            raised = "did not return" if failure is None else f"raised {explained(failure)}"
            yield replace(stage, error=_blaming(run.name, f"the pass {raised}", failure))
            return
        try:
            # Reading respells the workbench's own kernels, which would make an idle pass look busy.
            if printed is None or not run.after.is_like(printed):
                earlier, printed = read(run.after, f"TVM's module after {run.name}", earlier), run.after
        except ConversionError as error:
            if _left_ill_formed(run, error):
                yield replace(stage, error=_blaming(run.name, _ILL_FORMED.format(error.message), None))
                return
            yield replace(stage, result=run.after.module, unread=error.message)
        else:
            yield replace(stage, result=earlier)


_ILL_FORMED = "the pass left a module that TVM's own check finds ill-formed, and we {}"


def _left_ill_formed(run: Run, error: ConversionError) -> bool:
    """Either side alone may reject a sound module, so it takes both to blame the pass."""
    assert run.after
    is_sound = tvm.relax.analysis.check_well_formed
    is_understood = type(error.__cause__) is WorkbenchError
    return is_understood and is_sound(run.before.module) and not is_sound(run.after.module)


def _blaming(name: str, reason: str, cause: BaseException | None) -> WorkbenchError:
    error = WorkbenchError(f"{name}: {reason}")
    error.pass_name, error.__cause__ = name, cause
    return error
