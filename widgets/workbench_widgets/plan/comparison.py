"""A plan's speed, and one plan against another, in words."""

from workbench.planning import Plan

_SAME = 0.0005


def speed(plan: Plan) -> list[str]:
    """The utilisation of hardware that is made up means little, so it is given only for a training step."""
    tokens = plan.tokens_per_second
    has_utilisation = plan.utilisation and (tokens is not None or plan.hardware.name)
    rates = [] if tokens is None else [f"{tokens:,.0f} tokens a second"]
    return [f"{plan.utilisation:.1%} utilisation (MFU)"] * bool(has_utilisation) + rates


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
