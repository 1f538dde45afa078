"""The bridge to TVM. Only this package imports TVM, and only when it is first needed.

modules, snapshots   Modules in both directions, by way of TVMScript.
objects              What `ir/foreign.py` calls to convert any object of TVM's.
passes, settings     TVM's passes as the workbench's, and the target and context that they run under.
nesting, recorder    Following the passes that run inside a pipeline, and `wb.tvm_recorder`.
schedules            The primitives of a `Schedule` as steps.
"""

from typing import TYPE_CHECKING, Any

from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, IRModule
from workbench.ir.foreign import bridge

if TYPE_CHECKING:
    from workbench.frontends.tvm.recorder import Recorder


def from_tvm(module: Any) -> Any:
    """TVM's module, Relax function or kernel as the workbench's, with a copy of its constants."""
    if not isinstance(found := bridge("objects").converted(module), IRModule | BaseFunc):
        hint = " Read text with wb.parse." if isinstance(module, str) else ""
        raise WorkbenchError(f"wb.from_tvm takes a module or a function, not {type(module).__name__}.{hint}")
    return found


def to_tvm(module: IRModule | BaseFunc) -> Any:
    """A module, Relax function or kernel as a new one of TVM's, with a copy of its constants."""
    return bridge("modules").exported(module)


def tvm_recorder() -> "Recorder":
    """An instrument for TVM's `PassContext(instruments=[...])`. Its `.trace()` is the trace of what ran."""
    recorder: Recorder = bridge("recorder").Recorder()
    return recorder
