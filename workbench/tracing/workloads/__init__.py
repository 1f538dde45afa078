"""What a trace runs. A workload is one call or several, with arguments, that every stage can be given.

request, selection   What the user asked for, and the workloads that answer it.
calls                The kinds of workload: one call, a session of calls that share a cache, a user's script.
trials, sessions     Choosing made-up arguments by trying them; building a session for a stateful model.
synthesis/           Making up arguments that suit their use.
stages               Calling any stage as the original was called.
signatures, trees    Following a pass that regroups, drops or converts parameters, or renames a function.
lifting              Following one that changes how the weights reach a function.
bound_values         Recovering the values and sizes that a pass binds.
kernel_layouts       Following a schedule that moves the elements of a buffer.
"""

from workbench.tracing.workloads.calls import Session, SingleCall, Workload, frozen
from workbench.tracing.workloads.request import Request
from workbench.tracing.workloads.selection import first_call, kernel_workloads, workloads
from workbench.tracing.workloads.signatures import NewSignature
from workbench.tracing.workloads.stages import Runner

__all__ = [
    "NewSignature",
    "Request",
    "Runner",
    "Session",
    "SingleCall",
    "Workload",
    "first_call",
    "frozen",
    "kernel_workloads",
    "workloads",
]
