"""Objects of which each worker has its own, as it has its own heads of a cache in a tensor-parallel model.

The user holds the first worker's object. The other workers get copies when they first run with it, and from
then on a builtin that is called outside the workers is called for each of them, as in a session of disco.
"""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from workbench.errors import WorkbenchError


class WorkerLocal:
    @cached_property
    def on_other_workers(self) -> list["WorkerLocal"]:
        return []


def _locals_in(value: Any) -> list[WorkerLocal]:
    if type(value) in (tuple, list):
        return [found for each in value for found in _locals_in(each)]
    return [value] if isinstance(value, WorkerLocal) else []


def worker_count(value: Any) -> int:
    """Over how many workers the objects in `value` are spread."""
    return 1 + max((len(each.on_other_workers) for each in _locals_in(value)), default=0)


def for_each_worker(value: Any, workers: int) -> list[Any]:
    """`value` as each worker has it."""
    for each in _locals_in(value):
        if not each.on_other_workers:
            each.on_other_workers += [copy.deepcopy(each) for _ in range(workers - 1)]
        if (held := worker_count(each)) != workers:
            raise WorkbenchError(f"a cache is spread over {held} workers, so {workers} cannot run with it")
    return [value, *(_on_other_worker(value, index) for index in range(workers - 1))]


def _on_other_worker(value: Any, index: int) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_on_other_worker(each, index) for each in value)
    return value.on_other_workers[index] if isinstance(value, WorkerLocal) else value


def keep_together(results: Sequence[Any]) -> None:
    """Only the first worker's result is returned, so its objects must lead to those that the others made."""
    for first, *others in zip(*map(_locals_in, results), strict=True):
        first.on_other_workers = others
