"""A device mesh, how a tensor is sharded on it, and the cost of resharding."""

from workbench_widgets.mesh_view.view import MeshView, is_on_a_mesh

__all__ = ["MeshView", "is_on_a_mesh"]
