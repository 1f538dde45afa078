"""A module of one function, from its body and each parameter's sizes and dtype."""

import workbench as wb
from workbench.script import relax as R


def module_of(body, **types):
    ws = wb.Workspace()
    with ws.function("main"):
        params = (R.arg(name, R.Tensor(shape, dtype)) for name, (*shape, dtype) in types.items())
        R.func_ret_value(body(*params))
    return ws.module
