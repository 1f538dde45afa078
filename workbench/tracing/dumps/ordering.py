"""From what instruments dump to the stages of the model, each under the name of the pass that made it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NoReturn

from workbench.errors import WorkbenchError
from workbench.tracing.dumps.dump import Dump
from workbench.transform.stages import ANONYMOUS

_KERNEL_PASS = re.compile(r"(?:tirx?|s_tir)\.")
_WRAPPERS = (ANONYMOUS, "_pipeline")
"""What TVM's pipelines are called. Their dumps repeat those of the passes inside them."""
_FOLDED_KERNEL = "tir_function"
"""The kernel that `FoldConstant` builds."""
_FINISHES_A_BUILDER = "NormalizeGlobalVar"
"""Every `BlockBuilder` runs it, so its dump shows the unfinished work of the pass around it."""


def of_the_model(dumps: Sequence[Dump]) -> list[Dump]:
    """Without the modules that TVM builds on the side, which hold only kernels."""
    is_graph, is_aside, kept = any(dump.has_relax for dump in dumps), False, []
    for dump in dumps:
        is_aside = is_graph and not dump.has_relax and _is_of_a_build(dump, is_aside)
        is_unfinished = dump.name == _FINISHES_A_BUILDER and (dump.is_file or not dump.members)
        if not is_aside and not (is_unfinished and dump is not dumps[-1]):
            kept.append(dump)
    return kept


def _is_of_a_build(dump: Dump, follows_one: bool) -> bool:
    """A dump that is cut short holds only kernels too, since they are printed first."""
    if _KERNEL_PASS.match(dump.name):
        return not any(member.is_private for member in dump.members.values())
    return list(dump.members) == [_FOLDED_KERNEL] or (follows_one and dump.name in _WRAPPERS)


def as_results(dumps: Sequence[Dump]) -> Iterator[Dump]:
    """Names each dump after what made it. A dump before one pass is the result of the pass before that."""
    closes = _matching(dumps)
    closed, enclosing = set(closes.values()), list[Dump]()
    for at, dump in enumerate(dumps):
        last = dumps[at - 1] if at else None
        if dump in closes:
            del enclosing[enclosing.index(closes[dump]) :]
        parents = tuple(each.name for each in enclosing if each.name != ANONYMOUS)
        if dump in closes:  # with dumps between the two, it adds only what it did after its inner passes
            name, is_pass = dump.name, last is closes[dump]
        elif dump.taken != "before":
            name, is_pass = dump.name if dump.is_one_of_all else f"the passes up to {dump.name}", True
        elif last and last.taken == "before" and last.is_one_of_all:
            name, is_pass, parents = last.name, last not in closed, parents[: len(parents) - (last in closed)]
        else:
            name, is_pass = f"the passes before {dump.name}", False
        yield replace(dump, name=name, parents=parents, is_pass=is_pass and name not in _WRAPPERS)
        enclosing += [dump] * (dump in closed)
    if dumps and (last := dumps[-1]).taken == "before" and last.is_one_of_all:
        yield Dump(last.name, last.source, _never_printed)


def _matching(dumps: Sequence[Dump]) -> dict[Dump, Dump]:
    """For each dump after a pass, the dump before the same run of it."""
    found: dict[Dump, Dump] = {}
    started: list[Dump] = []
    for dump in dumps:
        if dump.taken == "before":
            started.append(dump)
        elif dump.taken and (same := [at for at, each in enumerate(started) if each.name == dump.name]):
            found[dump] = started[same[-1]]
            del started[same[-1] :]
    return found


def _never_printed() -> NoReturn:
    raise WorkbenchError("the log ends before the result of this pass")
