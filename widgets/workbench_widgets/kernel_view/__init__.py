"""The view of a kernel: `loops` draws its nest, and `buffers` what the chosen iteration touches."""

from workbench_widgets.kernel_view.view import KernelView

__all__ = ["KernelView"]
