"""`I`: modules, their attributes and their global infos."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench import limits
from workbench.builder.frames import Frame, Frames, observe, perform
from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    BaseFunc,
    DummyGlobalInfo,
    FuncStructInfo,
    GlobalInfo,
    GlobalVar,
    ObjectStructInfo,
    VDevice,
)
from workbench.ir.module import as_global_infos
from workbench.script.decorators import Decorator, in_class_body, parse_decorated

__all__ = [
    "Range",
    "StringType",
    "decl_function",
    "def_function",
    "dummy_global_info",
    "ir_module",
    "lookup_name",
    "lookup_vdevice",
    "meta_var",
    "module_attrs",
    "module_get_attr",
    "module_global_infos",
    "module_set_attr",
    "pyfunc",
    "vdevice",
]

StringType = ObjectStructInfo
dummy_global_info = DummyGlobalInfo


class ModuleFrame(Frame, Decorator):
    def __init__(self) -> None:
        super().__init__(lambda draft: draft.begin_module(), lambda draft: draft.end_module())


def ir_module(mod: type | None = None, check_well_formed: bool = True, **_: bool) -> Any:
    """Define a module: `with I.ir_module():` inside an `IRBuilder`, or `@I.ir_module` on a class."""
    return ModuleFrame() if mod is None else parse_decorated(mod)


def pyfunc(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a plain Python method of a module's class. The module keeps its text, and never runs it."""
    return function


def decl_function(func_name: str, func_signature: BaseFunc | FuncStructInfo) -> GlobalVar:
    """Make a function callable before it is defined."""
    global_var: GlobalVar = perform(lambda draft: draft.module.declare(func_name, func_signature))
    return global_var


def def_function(func_name: str, func: BaseFunc) -> None:
    """Give a declared function its definition."""
    perform(lambda draft: draft.module.define(func_name, func))


def module_attrs(attrs: Mapping[str, Any], allow_overwrite: bool = False) -> None:
    """Set all of the module's attributes."""
    if _in_frames():
        frozen = Attrs(attrs)
        perform(lambda draft: draft.module.set_attrs(frozen, allow_overwrite))


def module_get_attr(attr_key: str) -> Any:
    """One of the module's attributes, or None."""
    if not _in_frames():
        return None
    return observe(f"the attribute {attr_key!r}", lambda draft: draft.module.attrs.get(attr_key))


def module_set_attr(attr_key: str, attr_value: Any, allow_overwrite: bool = False) -> None:
    """Set one of the module's attributes. None removes it."""
    frozen = Attrs({attr_key: attr_value})[attr_key]
    perform(lambda draft: draft.module.set_attr(attr_key, frozen, allow_overwrite))


def module_global_infos(global_infos: Mapping[str, Sequence[GlobalInfo]]) -> None:
    """List the module's meshes and vdevices, so that "mesh[0]" and "cuda:0" can refer to them."""
    if _in_frames():
        frozen = as_global_infos(global_infos)
        perform(lambda draft: draft.module.set_global_infos(frozen))


def _in_frames() -> bool:
    """Python runs the body of a decorated class before it is parsed, and then settings do nothing."""
    return Frames.active() is not None and not in_class_body()


def lookup_vdevice(target_kind: str = "vdevice", device_index: int = -1) -> VDevice | None:
    """The module's `device_index`-th vdevice of a target kind; "vdevice" counts them all."""
    found: VDevice | None = None
    if _in_frames():
        found = observe("a vdevice", lambda draft: draft.module.lookup_vdevice(target_kind, device_index))
    if found is None:
        warnings.warn(f"the module's vdevice list has no {target_kind}:{device_index}", stacklevel=2)
    return found


def lookup_name(name: str) -> bool:
    """Whether the module has a function of this name."""
    frames = Frames.active()
    return frames is not None and (
        name in frames.draft.module.functions or name in frames.draft.module.declared
    )


def vdevice(target: Any = "llvm", vdevice_id: int = 0, memory_scope: str = "global") -> VDevice:
    """A virtual device, to list under "vdevice" in `I.module_global_infos`. `target` is such as "cuda"."""
    return VDevice(target, vdevice_id, memory_scope)


def Range(begin: int, end: int | None = None) -> range:
    """The device ids from `begin` up to, but not including, `end`. `I.Range(4)` is `I.Range(0, 4)`."""
    try:
        span = range(begin) if end is None else range(begin, end)
    except TypeError:
        raise WorkbenchError(f"I.Range takes integers, not {begin!r} and {end!r}") from None
    limits.MESH_DEVICES.check(span.stop - span.start)
    return span


def meta_var(value: Any) -> Any:
    """In a decorated function, `x = I.meta_var(...)` keeps a Python value instead of binding it."""
    return value
