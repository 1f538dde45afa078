"""A program with something of everything that `wb.values` shows."""

import numpy as np

GOES_WRONG = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), [5, 2])]})

    @R.function
    def main(x: R.DTensor((2, 4, 6), "float32", "mesh[0]", "S[0]"), at: R.Tensor((1,), "int64")):
        twice = R.add(x, x)
        inverse = R.divide(R.const(1, "float32"), twice)
        root = R.sqrt(x)
        pair = (twice, root)
        taken = R.take(pair[0], at, axis=2)
        return taken
"""


def odd_inputs():
    """They give `inverse` an infinity and `root` a NaN, and stop the run at `taken`."""
    x = np.linspace(1, 2, 48, dtype="float32").reshape(2, 4, 6)
    x[1, 2, 3], x[0, 0, 0] = -1, 0
    return [x, np.array([9])]
