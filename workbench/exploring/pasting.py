"""The code that keeps a placement which was tried, in the names that the user has."""

import re
import sys
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from workbench.builder import Workspace
from workbench.errors import ipython_shell
from workbench.exploring.inspection import Name
from workbench.ir import IRModule
from workbench.tracing import Trace

_OUTPUT_HISTORY = re.compile(r"_+\d*")


def user_namespace() -> Mapping[str, Any]:
    shell = ipython_shell()
    namespace: Mapping[str, Any] = shell.user_ns if shell else vars(sys.modules["__main__"])
    return namespace


def placement_code(
    name: Name, placement: str, subject: object, stage: int, namespace: Mapping[str, Any]
) -> str:
    """Code that runs in `namespace`, and overwrites nothing there. `stage` is a position in a trace."""
    namespace, package = dict(namespace), sys.modules["workbench"]
    alias = next((key for key, value in namespace.items() if value is package), None)
    lines = [] if alias else [f"import workbench as {(alias := _unused('wb', namespace))}"]
    function = f', "{name[0]}"' * (name[0] != "main")
    change = f'{alias}.transform.ChangePlacement("{name[1]}", "{placement}"{function})'
    if module := next(_spellings(subject, stage, namespace), None):
        return "\n".join([*lines, f"{_unused('changed', namespace)} = {change}({module})"])
    return "\n".join(
        [*lines, f"{_unused('change', namespace)} = {change}  # a pass: apply it to your module"]
    )


def _spellings(subject: object, stage: int, namespace: Mapping[str, Any]) -> Iterator[str]:
    named = {key: value for key, value in namespace.items() if not _OUTPUT_HISTORY.fullmatch(key)}
    module = subject.modules[stage] if isinstance(subject, Trace) else subject
    for key, value in named.items():
        if value is module:
            yield f"{key}.module" if isinstance(value, Workspace) else key
    for key, value in named.items() if isinstance(module, IRModule) else ():
        if isinstance(value, Trace):
            yield from (f"{key}.modules[{at}]" for at, each in enumerate(value.modules) if each is module)
        elif isinstance(value, Workspace) and value.overview()[0] is module:
            yield f"{key}.module"


def _unused(stem: str, namespace: Mapping[str, Any]) -> str:
    names = (f"{stem}{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in namespace)
