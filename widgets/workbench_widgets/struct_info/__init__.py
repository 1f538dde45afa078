"""A struct info, drawn."""

from workbench_widgets.struct_info.view import StructInfoView

__all__ = ["StructInfoView"]
