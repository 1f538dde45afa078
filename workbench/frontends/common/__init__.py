"""What the importers share. Nothing here imports ONNX, PyTorch or JAX.

The helpers build Relax calls, and so run inside `Emitter.scope()`.
"""
