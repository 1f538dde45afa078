"""Models and files from outside. ONNX is imported when it is first needed."""

from workbench.interop.onnx import from_onnx, onnx_weights

__all__ = ["from_onnx", "onnx_weights"]
