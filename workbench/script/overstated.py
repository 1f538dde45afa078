"""Values whose type in TVM has an upper bound for a size, such as the rows that a suppression selects.

The parser ignores their annotations, which no run could satisfy. The printer writes none, because TVM only
compiles such a call if it has inferred that type itself.
"""

from workbench.analysis import uses
from workbench.ir import Call, Expr, Var
from workbench.ops import Operator
from workbench.ops.unknown import UnknownOperator


class OverstatedValues:
    def __init__(self) -> None:
        self.variables: set[Var] = set()
        """Those seen so far in one function."""

    def __contains__(self, value: Expr) -> bool:
        """Whether it is the result of an `overstated` operator, or has a type that is inferred from one."""
        if isinstance(value, Call) and isinstance(op := value.op, Operator):
            if op.overstated:
                return True
            if isinstance(op, UnknownOperator):
                return False
        return bool(self.variables) and not self.variables.isdisjoint(uses(value))
