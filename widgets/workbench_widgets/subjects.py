"""The type and the name of a value that a view is given."""

from workbench.ir import Handle, Var


def struct_info_or_itself(obj: object) -> object:
    # A workspace value's own `struct_info` counts as a read, which could later make the cell stale.
    obj = obj.current() if isinstance(obj, Handle) else obj
    return obj.struct_info if isinstance(obj, Var) else obj


def name_of(obj: object) -> str | None:
    obj = obj.current() if isinstance(obj, Handle) else obj
    return obj.name if isinstance(obj, Var) else None
