"""Explicit memory at run time, for lowered programs: writable tensors and killed variables."""

from dataclasses import dataclass
from typing import Any, Self

from workbench.analysis import subexpressions
from workbench.analysis.caching import once_per_module
from workbench.analysis.kernel_calls import is_lowered_kernel_call
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, IRModule
from workbench.ops.storage import StorageView
from workbench.runtime.builtins import writes_to_operands
from workbench.runtime.values import map_tensors


@once_per_module
def writes_in_place(module: IRModule) -> bool:
    """Whether a kernel or a builtin is called directly, and so may write to any tensor that it is given."""
    return any(
        is_lowered_kernel_call(module.functions, part) or writes_to_operands(part)
        for part in subexpressions(module)
    )


def in_storage(value: Any) -> Any:
    """Give each array a storage, so that a write to it is seen under all of its names."""
    return map_tensors(
        value, lambda tensor: tensor if isinstance(tensor, StorageView) else StorageView.holding(tensor)
    )


@dataclass(frozen=True, slots=True)
class Killed:
    """The value of a variable after its kill."""

    killer: str

    @classmethod
    def by(cls, binding: Binding) -> Self:
        assert isinstance(binding.value, Call)
        return cls(f"`{binding.var.name}` ({binding.value.op!r}{_line_of(binding)})")


class UseAfterKill(WorkbenchError):
    def seen_from(self, user: Binding) -> WorkbenchError:
        return WorkbenchError(f"{self.message}, in `{user.var.name} = {user.value!r}`")


def _line_of(binding: Binding) -> str:
    origin = binding.origin
    if origin.pass_name:
        return f", made by {origin.pass_name}"
    return f", at {origin.location}" if origin.location else ""
