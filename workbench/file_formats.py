"""Telling kinds of file apart by their first bytes, so that a wrong one is refused with what to do."""

import re
from io import BufferedReader
from pathlib import Path
from typing import Literal, TypeAlias

from workbench.errors import WorkbenchError

SAVED_MAGIC = b"\x89RWB\r\n\x1a\n"  # as in PNG, it is no text and does not survive being treated as text

Format: TypeAlias = Literal["saved", "text", "onnx", "safetensors", "index", "zip", "foreign"]

_START_BYTES = 4096
_WEIGHTS = "Read it with wb.load_weights."
_SIGNATURES: list[tuple[bytes, Format, str]] = [
    (re.escape(SAVED_MAGIC), "saved", "a file that wb.save wrote. Open it with wb.load."),
    (rb".{4}\0{4}\s*\{", "safetensors", f"a safetensors file. {_WEIGHTS}"),
    (rb'[^\n{]{0,3}\s*\{.*"weight_map"\s*:', "index", f"the index of a safetensors checkpoint. {_WEIGHTS}"),
    # Protobuf writes fields in order: the IR version, then the producer, the domain or the graph.
    (
        rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]",
        "onnx",
        "an ONNX model. Import it with wb.from_onnx.",
    ),
    (rb"PK\x03\x04", "zip", "a zip archive, as PyTorch's checkpoints and NumPy's .npz files are."),
    (rb"\x1f\x8b", "foreign", "compressed with gzip. Unpack it first."),
    (rb"\x93NUMPY", "foreign", "a NumPy array. Read it with np.load."),
    (rb"GGUF", "foreign", "a GGUF file, which is not supported."),
    (rb"\s*<(?i:!doctype html|html)", "foreign", "a web page. If it was downloaded, fetch the raw file."),
    (rb"[^\0]*@(I\.ir_module|R\.function|T\.prim_func)", "text", "TVMScript. Open it with wb.load."),
]


def check_format(path: Path, file: BufferedReader, *accepted: Format) -> Format | None:
    """Raise if the file is plainly of another kind. None if its start does not tell."""
    check_not_pointer(path, file)
    start = file.peek(_START_BYTES)[:_START_BYTES]
    for signature, kind, description in _SIGNATURES:
        if re.match(signature, start, re.DOTALL):
            if kind not in accepted:
                raise WorkbenchError(f"cannot read {path}: it is {description}")
            return kind
    return None


def check_not_pointer(path: Path, file: BufferedReader) -> None:
    if file.peek(_START_BYTES).startswith(b"version https://git-lfs.github.com/spec/"):
        raise WorkbenchError(
            f"cannot read {path}: it is a Git LFS pointer, and not the file that it stands for. "
            "Fetch that with `git lfs pull`."
        )
