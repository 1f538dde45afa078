"""Models and files from outside. ONNX is imported when it is first needed."""

from workbench.interop.files import load, save
from workbench.interop.onnx import from_onnx, onnx_weights

__all__ = ["from_onnx", "load", "onnx_weights", "save"]
