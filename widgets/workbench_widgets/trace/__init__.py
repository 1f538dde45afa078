"""A pipeline, step by step."""

from workbench_widgets.trace.view import TraceView

__all__ = ["TraceView"]
