"""TVM's module at one moment, as text and constants.

Some of TVM's passes write to their input, so a reference to a module does not preserve it, and its text does.
The data of constants stays out of the text: a model's weights would be encoded and decoded at every stage.
"""

import re
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from workbench.frontends.tvm.numpy_scalars import keep_sizes_as_integers
from workbench.ir import Constant, DTensorStructInfo, StructInfo, TensorStructInfo
from workbench.ir.arrays import aligned_copy
from workbench.script.metadata import read_metadata

keep_sizes_as_integers()

_METADATA = re.compile(r'^metadata = tvm\.ir\.load_json\("""(.*?)"""\)\n', re.MULTILINE | re.DOTALL)
_WEIGHTS = ("params", "const_name_to_constant")
"""The attributes in which TVM keeps bare tensors."""
_MARKED_INTEGER = re.compile(r'T\.Cast\("(u?int\d+)", (?:(-?\d+)|T\.\1\((-?\d+)\))\)')


class Snapshot:
    def __init__(self, module: Any) -> None:
        self.module = module.clone()
        self._hash = _structural_hash(module)
        self._tensors: dict[Any, int] = {}
        self.text, self._metadata = "", ""
        self.failure: Exception | None = None
        """Why there is no text. It is not raised, because the user's pipeline must go on."""
        try:
            self.text = self._printed()
        except Exception as error:
            self.failure = error
        if found := _METADATA.search(self.text):
            self.text = self.text[: found.start()] + self.text[found.end() :]
            self._metadata = found[1].encode().decode("unicode_escape")

    def _printed(self) -> str:
        module = rewritten(
            self._without_weights(self.module),
            (tvm.ir.GenericConst, lambda constant, _: self._constant(constant)),
            ((tvm.ir.Call, tvm.relax.Tuple), lambda node, walk: _with_widths(walk.default_mutate(node))),
            ((tvm.ir.Var, tvm.ir.Type, tvm.ir.Attrs), lambda leaf, _: leaf),  # TVM cannot walk into a mesh
        )
        for name, function in list(module.functions.items()):
            module[name] = self._without_weights(function)
        return _MARKED_INTEGER.sub(r"T.\1(\2\3)", str(module.script(show_meta=True)))

    def _constant(self, constant: Any) -> Any:
        if not isinstance(constant.value, tvm_ffi.Tensor) or not constant.value.shape:
            return constant
        return tvm.ir.GenericConst(self._stand_in(constant.value), constant.ty)

    def _without_weights(self, owner: Any) -> Any:
        for key in _WEIGHTS:
            if owner.attrs and key in owner.attrs:
                owner = owner.with_attr(key, self._attribute(owner.attrs[key]))
        return owner

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, tvm_ffi.Map):
            return {key: self._attribute(each) for key, each in value.items()}
        if isinstance(value, tvm_ffi.Array):
            return list(map(self._attribute, value))
        return self._stand_in(value) if isinstance(value, tvm_ffi.Tensor) else value

    def _stand_in(self, tensor: Any) -> Any:
        """An empty tensor, whose second size says which one it stands for."""
        number = self._tensors.setdefault(tensor, len(self._tensors))
        return tvm.runtime.empty((0, number, *tensor.shape[2:]), tensor.dtype)

    def constants(self, arrays: dict[Any, np.ndarray[Any, Any]]) -> dict[str, Any]:
        """What `metadata` means in the text. `arrays` holds the copies made so far, and gains the others."""
        tensors = list(self._tensors)

        def restored(constant: Any) -> Any:
            if not isinstance(constant, Constant) or constant.data.size or constant.data.ndim < 2:
                return constant
            tensor = tensors[constant.data.shape[1]]
            if tensor not in arrays:
                arrays[tensor] = Constant.of(aligned_copy(tensor.numpy())).data
            return Constant(arrays[tensor], _with_shape(constant.struct_info, tensor.shape))

        listed = read_metadata(self._metadata) if self._metadata else {}
        return {key: list(map(restored, each)) for key, each in listed.items() if isinstance(each, list)}

    def has_tensor(self, tensor: Any) -> bool:
        return tensor in self._tensors

    def is_like(self, other: "Snapshot") -> bool:
        """Whether the two are of the same program."""
        if self.failure or other.failure:
            return self.is_of(other.module)
        return (self.text, self._metadata, self._tensors) == (other.text, other._metadata, other._tensors)

    def is_current(self) -> bool:
        """Whether no pass has written to `module` since it was printed. Hashing is ten times as quick."""
        if self._hash is None:
            return Snapshot(self.module).is_like(self)
        return self._hash == _structural_hash(self.module)

    def is_of(self, module: Any) -> bool:
        """Whether `module` is made of the very same parts. This prints nothing."""
        return _parts(module) == _parts(self.module)


def rewritten(module: Any, *changes: Any) -> Any:
    """A copy of TVM's module, with these callbacks of `structural_mutate` applied to its Relax functions."""
    module = module.clone()
    for name, function in list(module.functions.items()):
        if isinstance(function, tvm.relax.Function):
            module[name] = tvm_ffi.structural_mutate(function, changes)
    return module


def _with_widths(node: Any) -> Any:
    """TVM prints an integer operand without its width, but it prints an idle cast around it."""

    def is_narrow(operand: Any) -> bool:
        return isinstance(operand, tvm.tirx.IntImm) and operand.ty.dtype not in ("int64", "bool")

    is_call = isinstance(node, tvm.ir.Call)
    operands = list(node.args if is_call else node.fields)
    if not any(map(is_narrow, operands)):
        return node
    marked = [tvm.tirx.Cast(str(each.ty.dtype), each) if is_narrow(each) else each for each in operands]
    if not is_call:
        return tvm.relax.Tuple(marked)
    return tvm.ir.Call(node.op, marked, node.attrs, list(node.ty_args), node.span, node.ty)


def _with_shape(stand_in: StructInfo, shape: tuple[int, ...]) -> StructInfo:
    if isinstance(stand_in, DTensorStructInfo):
        return DTensorStructInfo(TensorStructInfo(shape, stand_in.dtype), stand_in.mesh, stand_in.placement)
    assert isinstance(stand_in, TensorStructInfo)
    return TensorStructInfo(shape, stand_in.dtype, stand_in.vdevice)


def _structural_hash(module: Any) -> int | None:
    try:
        return int(tvm_ffi.structural_hash(module, skip_tensor_content=True))
    except Exception:  # an attribute may hold an object that TVM cannot hash
        return None


def _parts(module: Any) -> set[int]:
    parts = (*module.functions.values(), module.attrs, module.global_infos)
    return {part.__chandle__() for part in parts if part is not None}
