"""Refusing to compute with a module whose text was printed without its constants."""

from workbench.analysis.caching import once_per_module
from workbench.analysis.usage import subexpressions
from workbench.errors import UnsupportedError
from workbench.ir import IRModule, MissingConstant


@once_per_module  # the tracer of each segment asks again
def require_data(module: IRModule) -> None:
    """Raise unless every constant has its data."""
    missing = [
        (name, part)
        for name, function in module.relax_functions().items()
        for part in subexpressions(function)
        if isinstance(part, MissingConstant)
    ]
    if missing:
        (name, first), others = missing[0], len({part.index for _, part in missing}) - 1
        raise UnsupportedError(
            f"the data of {first!r} in `{name}`{f' and of {others} more' * bool(others)} is missing: "
            "the text was printed without its constants. Print it with script(show_meta=True)."
        )
