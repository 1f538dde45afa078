"""Any of TVM's objects as the workbench's. Lower layers reach this through `ir/foreign.py`."""

from typing import Any

import tvm
import tvm_ffi

from workbench.frontends.tvm.modules import imported
from workbench.frontends.tvm.passes import TvmPass
from workbench.frontends.tvm.schedules import ScheduleReplay
from workbench.ir.foreign import native
from workbench.runtime import Shape


def converted(value: Any) -> Any:
    """A variable stands for its name. An object with no counterpart, such as a cache, stays as it is."""
    match value:
        case tvm_ffi.Tensor():
            return value.numpy()
        case tvm_ffi.Shape():
            return Shape(value)
        case tvm_ffi.Array():
            return tuple(map(native, value))
        case str():
            return str(value)
        case tvm.IRModule() | tvm.ir.BaseFunc():
            return imported(value)
        case tvm.transform.Pass():
            return TvmPass(value)
        case tvm.s_tir.Schedule():
            return ScheduleReplay(value)
        case tvm.ir.GenericConst():
            return native(value.value)
        case tvm.ir.Var():
            return str(value.name)
    return value
