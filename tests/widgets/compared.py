"""Programs and passes for the tests of the diff's and the trace's views. Notebooks run this text too."""

import re
from html import unescape

import workbench as wb
from workbench.script import ir as I, relax as R

MARKUP = "</script><img src=x onerror=alert(1)>"
T = wb.transform

LAYER = wb.parse("""
@R.function
def main(x: R.Tensor((6, 4), "float32"), w: R.Tensor((4, 4), "float32")):
    with R.dataflow():
        product = R.matmul(x, w)
        gap = R.subtract(product, x)
        out = R.nn.relu(gap)
        R.output(out)
    return out
""")


@T.module_pass
class SwapOperands(T.Mutator):
    def visit_call(self, call):
        return R.subtract(*reversed(call.args)) if call.op is R.subtract else None


@T.module_pass
class Refuse(T.Mutator):
    def visit_call(self, call):
        raise wb.WorkbenchError(f"no {MARKUP}")


def static_text(view):
    return unescape(re.sub("<[^>]*>", "", view.static_html()))


def fusing():
    return [T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()]


def miscompiled(**options):
    idle = [T.FoldConstant(), T.DeadCodeElimination()]
    return wb.trace([*idle, SwapOperands(), *fusing()], LAYER, **options)


def chain(length, odd_ones=()):
    lines = [f"    v{i + 1} = R.{'exp' if i in odd_ones else 'sin'}(v{i})" for i in range(length)]
    head = '@R.function\ndef main(v0: R.Tensor((4,), "float32")):'
    return wb.parse("\n".join([head, *lines, f"    return v{length}"]))


def marked_up(operator):
    ws = wb.Workspace()
    with ws:
        I.module_attrs({MARKUP: MARKUP})
    with ws.function(MARKUP):
        value = operator(R.arg(MARKUP, R.Tensor((4,), "float32")))
        R.func_ret_value(value)
    return ws.module


def marked_up_trace():
    stages = {"first": marked_up(R.sin), MARKUP: marked_up(R.cos)}
    return wb.trace(stages, function=MARKUP)
