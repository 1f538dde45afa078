"""Work grows no faster than the program. Calls are counted, so the machine's speed plays no part."""

import cProfile
import gc
import weakref
from collections import Counter

import pytest

import workbench as wb
from benchmarks import grown
from workbench import transform
from workbench.builder import Rewriter
from workbench.ir import as_module

SMALL, LARGE = 4, 16


def calls_in(work):
    """By Python function. What the work imports or sets up once is only counted at the smaller size."""
    with cProfile.Profile() as profile:
        work()
    counts = Counter()
    for entry in profile.getstats():
        if not isinstance(entry.code, str):
            counts[entry.code.co_qualname] += entry.callcount
    return counts


def on_many_meshes(count):
    meshes = [f"R.device_mesh((1,), [{at}])" for at in range(count)]
    params = [f'x{at}: R.DTensor((4,), "float32", "mesh[{at}]", "R")' for at in range(count)]
    body = "".join(f"        y{at}_{use} = R.exp(x{at})\n" for at in range(count) for use in range(4))
    return wb.parse(
        f'@I.ir_module\nclass Module:\n    I.module_global_infos({{"mesh": [{", ".join(meshes)}]}})\n\n'
        f"    @R.function\n    def main({', '.join(params)}):\n{body}        return x0"
    )


def lowered_and_compared(module):
    return wb.diff(module, transform.Sequential([transform.LegalizeOps(), transform.vm_pipeline()])(module))


def checked(module):
    assert wb.trace([transform.ToNonDataflow()], module).verdict == "same"


@pytest.mark.parametrize(
    ("make", "step"),
    [
        (on_many_meshes, wb.IRModule.script),
        (grown.with_operands, transform.LegalizeOps()),
        (grown.with_blocks, lowered_and_compared),
        (grown.with_entry_points, checked),
    ],
    ids=["meshes", "operands", "blocks", "public functions"],
)
def test_no_function_is_called_a_quadratic_number_of_times(make, step):
    modules = make(SMALL), make(LARGE)
    small, large = (calls_in(lambda module=module: step(module)) for module in modules)
    # Four times the size is four times the calls, or sixteen times if they are quadratic.
    grew = {
        name: (small[name], count) for name, count in large.items() if count > 9 * small[name] + 2 * LARGE
    }
    assert not grew


def test_a_diff_reads_no_binding_that_both_modules_share():
    module = wb.parse(
        '@R.function\ndef main(x: R.Tensor((4,), "float32")):\n'
        "    y = R.tanh(x)\n    dead = R.exp(y)\n    z = R.negative(y)\n    return z"
    )
    cleaned = transform.DeadCodeElimination()(module)
    assert calls_in(lambda: wb.diff(module, cleaned))["Fingerprints.binding"] == 0
    assert wb.diff(module, cleaned).summary() == "1 removed"


def test_a_shared_binding_has_changed_if_its_operand_now_stands_for_another():
    module = as_module(
        wb.parse(
            '@R.function\ndef main(x: R.Tensor((4,), "float32"), y: R.Tensor((4,), "float32")):\n'
            "    z = R.subtract(x, y)\n    return z"
        )
    )
    main = module["main"]
    swapped = wb.Function(main.params[::-1], main.body, main.ret_struct_info, attrs=main.attrs)
    assert wb.diff(module, wb.IRModule({"main": swapped}))


def test_killing_rewrites_a_function_twice():
    """Once to remove the aliases, and once to insert the kills."""
    module = transform.CallTIRRewrite()(transform.LegalizeOps()(grown.with_layers(2)))
    counts = calls_in(lambda: transform.KillAfterLastUse()(module))
    assert counts[Rewriter.rewrite_function.__qualname__] == 2


def test_what_is_kept_for_a_module_is_freed_with_it():
    module = grown.with_layers(2)
    checked(module)
    alive = weakref.ref(module)
    del module
    gc.collect()
    assert alive() is None
