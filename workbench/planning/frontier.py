"""The plans that are worth choosing between."""

from collections.abc import Iterable

from workbench.planning.plans import Plan


def frontier(plans: Iterable[Plan]) -> list[Plan]:
    """Those that no other beats in time without needing more memory, from the leanest to the fastest."""
    kept: list[Plan] = []
    for plan in sorted(plans, key=lambda each: (each.peak_bytes, each.seconds)):
        if not kept or plan.seconds < kept[-1].seconds:
            kept.append(plan)
    return kept
