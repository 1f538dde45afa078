"""What goes through the pipes between the user's process and a worker.

The worker is sent a function to call, and ends its turn with `Done` or `Failed`. Before that it may ask
for blocks of tensors, each of which is answered with `Done` or `Failed` too.
"""

import pickle
import traceback
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle

from workbench.errors import WorkbenchError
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


def encode(message: Any) -> bytes:
    """With cloudpickle, which sends a notebook's functions by value."""
    try:
        return bytes(cloudpickle.dumps(message))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise WorkbenchError(f"a value cannot be sent to another process: {error}") from None
