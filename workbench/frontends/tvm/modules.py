"""Modules in both directions.

TVMScript cannot say everything: it respells names such as `fc.weight`, and a variable that a pass was given
is not the one that is parsed. So a module that came from TVM remembers its source, and TVM's next pass gets
that in place of a parsed copy.
"""

import re
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tvm
import tvm_ffi
from tvm.script.parser.core.entry import _default_globals

from workbench.analysis import structural_equal
from workbench.analysis.missing_data import require_data
from workbench.analysis.usage import callees
from workbench.errors import WorkbenchError
from workbench.frontends.tvm.snapshots import Snapshot, rewritten
from workbench.ir import BaseFunc, Constant, Function, IRModule, PrimFunc, TensorStructInfo, as_module
from workbench.script.metadata import TENSORS_KEY, Entry, write_metadata
from workbench.script.parser import parse_stage
from workbench.script.parser.sharing import SharedFunctions
from workbench.script.printer import listing
from workbench.script.source import Source
from workbench.transform.stages import ConversionError


@dataclass(slots=True)
class _Import:
    """Where a module came from, and what the next stage can reuse."""

    snapshot: Snapshot
    functions: SharedFunctions
    arrays: dict[Any, np.ndarray[Any, Any]]
    originals: dict[BaseFunc, BaseFunc] = field(default_factory=dict)
    """For each parsed function that went to TVM and came back unchanged, the one that went."""


_imports: WeakKeyDictionary[IRModule, _Import] = WeakKeyDictionary()
_lone_kernels: WeakKeyDictionary[BaseFunc, Snapshot] = WeakKeyDictionary()
"""Where each kernel came from that was imported without a module."""


def imported(module: Any) -> IRModule | BaseFunc:
    """TVM's module or function as the workbench's."""
    if isinstance(module, tvm.IRModule):
        return read(Snapshot(module), "TVM's module")
    name = str(module.attrs.get("global_symbol", "main")) if module.attrs else "main"
    snapshot = Snapshot(tvm.IRModule({name: module}))
    function = read(snapshot, "TVM's function").functions[name]
    if isinstance(module, tvm.tirx.PrimFunc):
        _lone_kernels[function] = snapshot
    return function


def read(snapshot: Snapshot, name: str, earlier: IRModule | None = None) -> IRModule:
    """Parses a snapshot. The result shares with `earlier` the functions and constants that are the same."""
    if snapshot.failure:
        raise ConversionError(f"cannot print {name}: {explained(snapshot.failure)}")
    last = None if earlier is None else _imports.get(earlier)
    arrays = (
        {tensor: data for tensor, data in last.arrays.items() if snapshot.has_tensor(tensor)} if last else {}
    )
    made = _Import(snapshot, SharedFunctions(last.functions if last else None), arrays)
    try:
        shared, constants = made.functions, snapshot.constants(arrays)
        parsed = as_module(
            shared.reading(snapshot.text, lambda text: parse_stage(Source(name, text), shared, constants))
        )
    except WorkbenchError as error:
        raise ConversionError(f"cannot read {name}: {error.message}", error.location) from error
    if last:
        made.originals = {f: last.originals[f] for f in parsed.functions.values() if f in last.originals}
    elif earlier is not None:
        made.originals = _unchanged(earlier, parsed)
    module = parsed.with_functions({key: made.originals.get(f, f) for key, f in parsed.functions.items()})
    _imports[module] = made
    return module


def _unchanged(before: IRModule, after: IRModule) -> dict[BaseFunc, BaseFunc]:
    """These keep the origins of their bindings, which text does not carry."""

    def is_same(name: str) -> bool:
        called = callees(after[name]) if isinstance(after[name], Function) else ()
        return structural_equal(before[name], after[name]) and all(
            structural_equal(before[each].struct_info, after[each].struct_info) for each in called
        )

    return {after[name]: before[name] for name in after if name in before and is_same(name)}


def for_a_pass(module: Any) -> Snapshot:
    """The module that `module` came from, unless a pass has written to that since. Otherwise a new one."""
    if isinstance(module, IRModule) and (source := _source_of(module)) and source.is_current():
        return source
    return Snapshot(exported(module))


def _source_of(module: IRModule) -> Snapshot | None:
    """Text would not do for a kernel either: TVM's parser changes the widths of the integers in indices."""
    if source := _imports.get(module):
        return source.snapshot
    if len(module.functions) != 1 or module.attrs or module.global_infos:
        return None
    ((name, function),) = module.functions.items()
    snapshot = _lone_kernels.get(function) if isinstance(function, PrimFunc) else None
    return snapshot if snapshot and name in snapshot.module else None


def exported(subject: Any) -> Any:
    """The workbench's module or function as a new one of TVM's."""
    if isinstance(subject, tvm.IRModule | tvm.ir.BaseFunc):
        return subject
    module = as_module(subject)
    try:
        require_data(module)
        printed = listing(module)
        metadata = {key: [_entry(key, each) for each in entries] for key, entries in printed.metadata.items()}
        names = {**_default_globals(), "metadata": metadata}
        # Some of TVM's passes make modules that its own check refuses, and those must go back too.
        theirs = tvm.script.from_source(printed.script(show_meta=False), names, check_well_formed=False)
    except WorkbenchError as error:
        raise ConversionError(f"cannot give the module to TVM: {error.message}", error.location) from None
    except Exception as error:
        raise ConversionError(f"TVM cannot read the module: {explained(error)}") from None
    if "mesh" in module.global_infos:
        theirs = _on_own_meshes(theirs)
    return theirs if isinstance(subject, IRModule) else next(iter(theirs.functions.values()))


def _entry(key: str, entry: Entry) -> Any:
    """Weights are copied as they are. Through text they would take eight times their size on the way."""
    if isinstance(entry, Constant) and entry.struct_info == TensorStructInfo(
        entry.data.shape, entry.data.dtype.name
    ):
        tensor = tvm.runtime.tensor(entry.data)
        return tensor if key == TENSORS_KEY else tvm.relax.const(tensor)
    return tvm.ir.load_json(write_metadata({key: [entry]}))[key][0]


def _on_own_meshes(module: Any) -> Any:
    """TVM looks a mesh up by identity, and a constant from the metadata comes with a copy of its mesh."""
    meshes = list(module.global_infos["mesh"])

    def own(mesh: Any, _: Any) -> Any:
        equal = (each for each in meshes if tvm_ffi.structural_equal(each, mesh))
        return mesh if any(map(mesh.is_, meshes)) else next(equal, mesh)

    def constant(node: Any, walk: Any) -> Any:
        return tvm.ir.GenericConst(node.value, walk.mutate(node.ty))

    return rewritten(module, (tvm.relax.distributed.DeviceMesh, own), (tvm.ir.GenericConst, constant))


def explained(error: BaseException) -> str:
    """TVM's message, without its stack of C++ calls."""
    text = re.split(r"\n\s*(?:Stack trace|note: run with)", str(error))[0].strip()
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
