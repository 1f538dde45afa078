"""What goes through the pipes between the user's process and a worker.

The worker is sent a function to call, and ends its turn with `Done` or `Failed`. Before that it may ask
for blocks of tensors, each of which is answered with `Done` or `Failed` too.
"""

import io
import pickle
import traceback
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle

from workbench.errors import WorkbenchError
from workbench.ir import IRModule
from workbench.runtime.sources import BlockIndex


@dataclass(frozen=True, slots=True)
class Done:
    value: Any
    warned: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Failed:
    error: WorkbenchError

    @classmethod
    def of(cls, error: BaseException, where: str) -> Self:
        """Other exceptions than ours travel as text, since many cannot be unpickled."""
        if isinstance(error, WorkbenchError):
            return cls(error)
        return cls(WorkbenchError(f"{where} raised:\n{''.join(traceback.format_exception(error)).rstrip()}"))


@dataclass(frozen=True, slots=True)
class ReadRequest:
    source: int
    index: BlockIndex


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a notebook's functions by value, and modules as `pickle` does."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, IRModule):
            return pickle.loads, (pickle.dumps(value),)
        return super().reducer_override(value)


def encode(message: Any) -> bytes:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(message)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise WorkbenchError(f"a value cannot be sent to another process: {error}") from None
    return buffer.getvalue()
