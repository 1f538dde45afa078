"""Telling that a dump was cut short at a place where the rest still parses.

The text has no mark at its end, so the evidence is in its neighbours. What a later dump has too was the
pass's own doing. Where no later dump can tell, a file gets the benefit of the doubt: it is not compared.
"""

import re

from workbench.tracing.dumps.dump import Dump, Member

_LAST_RETURN = re.compile(r"\breturn (\w+)\Z")


def why_cut_short(before: Dump | None, dump: Dump, after: Dump | None) -> str | None:
    """`before` and `after` are its nearest neighbours that have any function."""
    if not callable(dump.content) or not dump.members:
        return None
    if not dump.has_relax and any(each.has_relax for each in (before, after) if each):
        return "it ends before its Relax functions"
    if before is None or not (witness := after or (before if dump.is_file else None)):
        return None
    name, last = list(dump.members.items())[-1]
    for other, member in before.members.items():
        is_lost = not member.is_private and other not in dump.members and other in witness.members
        if is_lost and _place(other, member) > _place(name, last):
            return f"it ends before the function `{other}`"
    text, earlier, whole = (_text(each, name) for each in (dump, before, witness))
    is_shorter = text != earlier and text != whole and whole.startswith(text)
    if is_shorter or (dump.is_file and after is None and _returns_half_a_name(last.text)):
        return f"it ends in the middle of `{name}`"
    return None


def _place(name: str, member: Member) -> tuple[bool, bool, str]:
    """TVM prints kernels first and `main` last."""
    return member.is_relax, name == "main", name


def _text(dump: Dump, name: str) -> str:
    return dump.members[name].text.rstrip() if name in dump.members else ""


def _returns_half_a_name(text: str) -> bool:
    """Whether it ends in `return gv`, where a `gv1` is computed and never used."""
    if not (returned := _LAST_RETURN.search(text)):
        return False
    longer = re.findall(rf"\b{returned[1]}\w+", re.sub(r"R\.output\(.*", "", text))
    bound = re.findall(rf"^ +({returned[1]}\w+)(?::| =)", text, re.MULTILINE)
    return any(longer.count(name) == 1 for name in bound)
