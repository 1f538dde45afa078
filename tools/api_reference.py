"""Write docs/api.md from the public signatures and docstrings: `python -m tools.api_reference`."""

import ast
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import workbench as wb
import workbench_widgets
from tools.stubs import Verbatim, type_name
from workbench.script import ir, ir_builder, relax, te, tir

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"

INTRODUCTION = """\
# API reference

This page lists every public name except the operators, which have [their own page](operators.md). It assumes
these imports:

    import workbench as wb
    from workbench.script import ir as I, relax as R, te, tir as T
    from workbench.script.ir_builder import IRBuilder

Every piece of IR has `script(show_meta=True)`, which returns it as TVMScript, and `show()`, which prints it.
The parameters of a node's constructor are also its attributes.

Editors show the same signatures and docstrings, and mypy checks calls against them, with three exceptions:

- mypy does not know an operator that you declare. Call the function that you decorated, not `R.my.scale`.
- It rejects TVMScript's annotations, such as `x: R.Tensor((2,), "float32")`. Frames do not have them.
  The same goes for its loops. Annotate what `wb.parse` and `wb.load` return, or mypy takes it for `Any`.
- It ignores the decorators of classes, so it cannot tell that `@module_pass` makes passes of a class.

Modules, their parts, errors, traces, diffs and plans can be pickled and deep-copied. Use pickle to hand them
to another process, and [`wb.save`](files.md) to keep them: a pickle is tied to one version, which
`wb.__version__` gives.

`python -m tools.api_reference` writes this page from the source.
"""

NAMESPACES = {
    "wb": (wb, "Functions and types"),
    "wb.transform": (wb.transform, "Passes"),
    "wb.extend": (wb.extend, "Declaring an operator"),
    "wb.tir": (wb.tir, "Writing a kernel pass"),
    "I": (ir, "Modules"),
    "R": (relax, "Functions"),
    "T": (tir, "Kernels"),
    "te": (te, "Kernels from index expressions"),
    "workbench_widgets": (workbench_widgets, "Views"),
}

# The sections of a large namespace. A name goes under the longest of these paths that its module starts with.
SECTIONS = {
    "wb": {
        "Building and parsing": "builder script",
        "Importing, saving and loading": "frontends files runtime.weights",
        "Running": "runtime cluster ops",
        "Seeing what passes did": "tracing graphs",
        "Sharding and planning": "sharding planning",
        "Comparing and checking": "analysis",
        "Expressions and modules": "ir",
        "Struct info and devices": "ir.struct_info ir.global_info ir.placement",
        "Errors": "errors",
    },
    "wb.transform": {
        "Running and writing passes": "transform",
        "Cleaning up": "transform.cleanup",
        "Functions, parameters and devices": "transform.functions",
        "Legalizing and fusing": "transform.kernels transform.fusion",
        "Sharding": "transform.distributed",
        "Lowering": "transform.lowering",
    },
    "R": {
        "Frames and statements": "script",
        "Struct info": "script.struct_info",
        "Values": "script.values ir ops",
    },
    "T": {"Frames and statements": "script", "Scalars": "script.scalars ops ir"},
}
RESULT_PACKAGES = ("cluster", "graphs", "planning", "runtime", "sharding", "tracing")
"""Users get the classes of these packages from functions, so the page leaves out their constructors."""
INTERNAL = {
    *("CallableOp", "Frames", "Node", "Op", "ShapeSource"),
    *("from_utf8_span", "known_to_give", "only_in_formulas", "open", "shape_rank", "spell", "written_form"),
}
"""Base classes and members that only the workbench itself uses, or that the introduction covers."""


def public_names(module: ModuleType) -> dict[str, Any]:
    names = [name for name in dir(wb) if name[0] != "_"] if module is wb else module.__all__
    found = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    if module is wb:
        found["IRBuilder"] = ir_builder.IRBuilder
    if module is relax:
        del found["dist"], found["distributed"]
        found |= {f"dist.{name}": getattr(relax.dist, name) for name in ("DTensor", "const", "device_mesh")}
    if module is tir:
        found |= {f"axis.{name}": value for name, value in vars(tir.axis).items()}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def docstring(value: Any) -> str:
    """Its own docstring: neither an inherited one, nor the signature that a dataclass gets instead."""
    if hasattr(value, "__metadata__"):
        return f"Annotates a parameter that takes {get_args(value)[-1].describes}."
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def _signature(function: Any, is_method: bool = False) -> str:
    def typed(annotation: Any) -> Any:
        name = type_name(annotation)
        return inspect.Parameter.empty if name in ("Any", "None", "_empty") else Verbatim(name)

    def shown(default: Any) -> Any:
        return Verbatim("...") if repr(default).startswith("<") and default is not stated.empty else default

    stated = inspect.signature(function)
    parameters = [
        each.replace(annotation=typed(each.annotation), default=shown(each.default))
        for each in list(stated.parameters.values())[is_method:]
        if not each.name.startswith("_")
    ]
    result = stated.empty if inspect.isclass(function) else typed(stated.return_annotation)
    return str(inspect.Signature(parameters, return_annotation=result)).replace("'", '"')


def _attributes(cls: type) -> dict[str, tuple[str, str]]:
    """The stated type and the docstring of what a class or its `__init__` assigns. Python keeps neither."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    initializer = next((each.body for each in definition.body if getattr(each, "name", "") == "__init__"), [])
    found: dict[str, tuple[str, str]] = {}
    for body, prefix in ((definition.body, ""), (initializer, "self.")):
        for statement, following in pairwise([*body, None]):
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                is_typed = isinstance(statement, ast.AnnAssign)
                stated = type_name(ast.unparse(statement.annotation)) if is_typed else ""
                has_doc = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
                targets = ast.unparse(statement.target if is_typed else statement.targets[0])
                for name in re.findall(rf"{prefix}(\w+)", targets):
                    found.setdefault(name, (stated, following.value.value if has_doc else ""))
    return found


def _members(cls: type, listed: set[type]) -> Iterator[tuple[str, str]]:
    """The attributes and documented methods of a class, unless its constructor or a base shows them."""
    inherited = {base for each in cls.__mro__[1:] if each in listed for base in each.__mro__}
    shown = {name for base in inherited for name in vars(base)}
    shown |= {"struct_info"} if issubclass(cls, wb.Expr) else set()
    shown |= set(inspect.signature(cls).parameters if _has_constructor(cls) else ())
    members: dict[str, tuple[str, str]] = {}
    for base in cls.__mro__:
        if base in inherited or base.__name__ in INTERNAL or not base.__module__.startswith("workbench"):
            continue
        for name, (stated, doc) in _attributes(base).items():
            members.setdefault(name, (stated and f": {stated}", doc))
        for name, member in vars(base).items():
            if isinstance(member, property | cached_property):
                result = inspect.signature(getattr(member, "fget", None) or member.func).return_annotation
                members.setdefault(name, (f": {type_name(result)}", docstring(member)))
            elif inspect.isroutine(member) and not name.startswith("_") and docstring(getattr(cls, name)):
                method = getattr(cls, name)
                members.setdefault(name, (_signature(method, inspect.isfunction(member)), docstring(method)))
    for name, (suffix, doc) in members.items():
        if not name.startswith("_") and name not in INTERNAL and (doc or name not in shown):
            yield name + suffix, doc


def _has_constructor(cls: type) -> bool:
    is_result = cls.__module__.partition(".")[2].startswith(RESULT_PACKAGES)
    return cls in (wb.Hardware, wb.Shape) or not (is_result or issubclass(cls, Exception))


def _entry(names: list[str], value: Any, listed: set[type]) -> Iterator[str]:
    is_class = inspect.isclass(value)
    is_called = _has_constructor(value) if is_class else callable(value) and not get_args(value)
    heading = ", ".join(f"**`{name}`**" for name in names) + (f"`{_signature(value)}`" if is_called else "")
    bases = [f"`{base.__name__}`" for base in value.__bases__ if base in listed] if is_class else []
    yield f"- {heading}" + (f", a kind of {bases[0]}" if bases else "") + "\\"
    yield textwrap.indent(docstring(value), "  ")
    for member, doc in _members(value, listed) if is_class else ():
        summary = " ".join(doc.split("\n\n")[0].split())
        yield f"  - `{member}`" + (f". {summary}" if summary else "")


def _section(value: Any, sections: dict[str, str]) -> str:
    module = getattr(value, "func", value).__module__.removeprefix("workbench.") + "."
    paths = [(path, title) for title, paths in sections.items() for path in paths.split()]
    return max(
        ((len(path), title) for path, title in paths if module.startswith(f"{path}.")), default=(0, "")
    )[1]


def _rank(value: Any) -> int:
    """Functions come first, then the classes that users construct, and then results and errors."""
    return 0 if not inspect.isclass(value) else 1 if _has_constructor(value) else 2


def _namespace(prefix: str, module: ModuleType, listed: set[type]) -> Iterator[str]:
    public = public_names(module)
    if module is te:
        shared = [name for name, value in public.items() if getattr(tir, name, None) is value]
        yield (
            textwrap.fill(f"These are the same as in `T`: {', '.join(f'`{name}`' for name in shared)}.", 120)
            + "\n"
        )
        public = {name: value for name, value in public.items() if name not in shared}
    # Aliases share an entry, and so do families such as the scalar dtypes.
    entries: dict[object, list[str]] = defaultdict(list)
    for name, value in public.items():
        entries[docstring(value) or name, inspect.isfunction(value) and _signature(value)].append(name)
    sections: dict[str, list[str]] = {title: [] for title in ["", *SECTIONS.get(prefix, ())]}
    for names in sorted(entries.values(), key=lambda names: _rank(public[names[0]])):
        value = public[names[0]]
        paths = [name if name == "IRBuilder" else f"{prefix}.{name}" for name in names]
        sections[_section(value, SECTIONS.get(prefix, {}))] += _entry(paths, value, listed)
    for title, lines in sections.items():
        if lines:
            yield from [f"### {title}\n"] * bool(title) + [*lines, ""]


def page() -> str:
    listed = {
        value
        for module, _ in NAMESPACES.values()
        for value in public_names(module).values()
        if inspect.isclass(value)
    }
    contents, lines = [], []
    for prefix, (module, subject) in NAMESPACES.items():
        title = f"`{prefix}`: {subject.lower()}"
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        contents.append(f"- [{title}](#{anchor})")
        lines += [f"## {title}\n", *_namespace(prefix, module, listed)]
    return "\n".join([INTRODUCTION, *contents, "", *lines])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
