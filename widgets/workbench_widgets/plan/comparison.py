"""One plan against another, in words."""

from workbench.planning import Plan

_SAME = 0.0005


def compared(plan: Plan, other: Plan) -> str:
    """As in "12% less time and 3 times the memory". Empty if the two cannot be divided."""
    if plan.symbols or other.symbols or not (other.seconds and other.peak_bytes):
        return ""
    time = _change(plan.seconds / other.seconds, "time")
    memory = _change(plan.peak_bytes / other.peak_bytes, "memory")
    return f"{time} and {memory}"


def _change(ratio: float, noun: str) -> str:
    if abs(ratio - 1) < _SAME:
        return f"the same {noun}"
    if ratio >= 2:
        return f"{float(f'{ratio:.3g}'):,g} times the {noun}"
    digits = 0 if 0.01 <= abs(ratio - 1) <= 0.99 else 1
    return f"{abs(ratio - 1):.{digits}%} {'less' if ratio < 1 else 'more'} {noun}"
