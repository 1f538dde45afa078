"""Calling a packed function from a kernel, as TVM's sorts for the CPU do."""

from collections.abc import Mapping
from typing import Any

from workbench.errors import UnsupportedError
from workbench.ir.kernel import Buffer
from workbench.ops.backend import Backend
from workbench.ops.parameters import Array
from workbench.ops.storage import StorageView
from workbench.runtime.builtins import Builtin, packed_function
from workbench.runtime.kernels.engines import is_known
from workbench.runtime.kernels.lowering.forms import PackedCall
from workbench.symbolic import Imm


def call_packed(
    xp: Backend, call: PackedCall, buffers: Mapping[Buffer, Array], is_reached: Array
) -> dict[Buffer, Array]:
    """The buffers of the call, as it leaves them."""
    function = packed_function(call.name)
    if not is_known(is_reached) or not all(isinstance(each, Imm) for each in call.expressions):
        raise UnsupportedError(f"this call of `{call.name}` depends on data", call.location)
    given: dict[Buffer, Any] = {arg: buffers[arg] for arg in call.args if isinstance(arg, Buffer)}

    def args() -> list[Any]:
        return [
            given[x] if isinstance(x, Buffer) else x.value if isinstance(x, Imm) else x for x in call.args
        ]

    if xp.lax is None:
        function(*args())
        return given
    if not (isinstance(function, Builtin) and function.is_traceable):
        raise UnsupportedError(f"JAX cannot trace a kernel that calls `{call.name}`", call.location)
    given = {buffer: StorageView.holding(array) for buffer, array in given.items()}
    function.run(xp, args(), lambda value: value)
    return {buffer: view.read(xp) for buffer, view in given.items()}
