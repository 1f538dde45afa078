"""The builtins of a KV cache on a mesh.

A cache is an object, so its type has no placement. Propagation gives its rows one, which all that is written
to it and read from it shares. As in TVM, those calls become `vm.builtin.distributed.attention_kv_cache_*`,
which unlike other packed functions take and give DTensors as they are split.
"""

from dataclasses import replace

from workbench.ir import Call, ExternFunc
from workbench.ops.calls import packed_callee
from workbench.ops.externs import is_registered
from workbench.ops.vm import ON_A_MESH


def is_on_a_mesh(call: Call) -> bool:
    return packed_callee(call) in ON_A_MESH.values()


def passes_rows(call: Call) -> bool:
    """Whether the call writes or reads a cache's rows. A function that the user registers is no cache."""
    name = packed_callee(call) or ""
    return is_on_a_mesh(call) or (name in ON_A_MESH and not is_registered(name))


def on_a_mesh(call: Call) -> Call:
    """A call that `passes_rows`, under its distributed name."""
    if is_on_a_mesh(call):
        return call
    renamed = ExternFunc(ON_A_MESH[packed_callee(call) or ""])
    is_direct = isinstance(call.op, ExternFunc)
    return replace(call, op=renamed) if is_direct else replace(call, args=(renamed, *call.args[1:]))
