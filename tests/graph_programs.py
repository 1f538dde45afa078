"""Programs whose graphs have a known shape."""

import workbench as wb

VECTOR = 'R.Tensor(("n", 4), "float32")'
MATRIX = 'R.Tensor((4, 4), "float32")'

CONTROL_FLOW = """
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("cuda", 0)]})

    @R.function(private=True)
    def twice(a: R.Tensor((4,), "float32")):
        b = R.add(a, a)
        return b

    @R.function
    def main(x: R.Tensor((4,), "float32"), c: R.Tensor((), "bool")):
        cls = Module
        y = cls.twice(x)

        @R.function
        def scale(v: R.Tensor((4,), "float32")) -> R.Tensor((4,), "float32"):
            w = R.multiply(v, y)
            return w

        if c:
            t = scale(x)
            r = R.exp(t)
        else:
            r = R.subtract(y, R.const(1.0, "float32"))
        near = R.to_vdevice(r, "llvm")
        far = R.to_vdevice(near, "cuda:0")
        return (near, far)
"""


def main_text(lines, params=f"x: {VECTOR}", options=""):
    return f"@R.function({options})\ndef main({params}):\n" + "".join(f"    {line}\n" for line in lines)


def main_of(*args, **keywords):
    return wb.IRModule({"main": wb.parse(main_text(*args, **keywords))})


def residual_text(layers):
    """It starts and ends as a layer does, so the layers could be cut in three places."""
    lines = ["mask = R.sigmoid(x)", "h0 = R.add(x, mask)"]
    for at in range(layers):
        lines += [
            f"norm{at} = R.nn.softmax(h{at})",
            f"wide{at} = R.matmul(norm{at}, w{at})",
            f"masked{at} = R.multiply(wide{at}, mask)",
            f"h{at + 1} = R.add(h{at}, masked{at})",
        ]
    weights = "".join(f", w{at}: {MATRIX}" for at in range(layers))
    return main_text([*lines, f"out = R.nn.softmax(h{layers})", "return out"], f"x: {VECTOR}{weights}")


def residual(layers):
    return wb.IRModule({"main": wb.parse(residual_text(layers))})
