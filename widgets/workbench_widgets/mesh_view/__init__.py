"""A device mesh, how a tensor lies on it, and what another placement would cost."""

from workbench_widgets.mesh_view.view import MeshView, is_on_a_mesh

__all__ = ["MeshView", "is_on_a_mesh"]
