"""In real JupyterLab, with the extension, the workspace is the notebook on the page."""

import random

import numpy as np
import pytest
from builder.workspace.pages import EDITS, SETUP, Layers, argument, block, edit_at_random, fresh_run, mend
from ops.harness import FULL_SWEEP
from playwright.sync_api import expect
from widgets.lab import assert_fits

SEEDS = 8 if FULL_SWEEP else 1
REPEATED_EDITS = ["insert", "split", "move"] if FULL_SWEEP else []


def result_of(notebook):
    params = notebook.evaluate("[param.name for param in ws.module['main'].params]")
    arguments = [argument(name).tolist() for name in params]
    return params, notebook.evaluate(f"wb.interpret(ws.module)['main'](*np.float32({arguments})).tolist()")


def assert_is_fresh(notebook):
    assert notebook.evaluate("list(map(str, ws.stale))") == []
    (params, result), (wanted_params, wanted) = result_of(notebook), fresh_run(notebook.code())
    assert params == wanted_params
    np.testing.assert_allclose(result, wanted, rtol=1e-5)


@pytest.mark.parametrize("reuse", [True, False], ids=["reused", "distinct"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_edits_give_the_module_of_a_fresh_run(lab, seed, reuse):
    rng = random.Random(f"{seed} {reuse}")
    layers = Layers(rng, reuse=reuse)
    with lab.open(layers.page(7)) as notebook:
        notebook.run_all()
        for kind in [*rng.sample(EDITS, len(EDITS)), *REPEATED_EDITS]:
            top = min(edit_at_random(rng, notebook, layers, kind), mend(notebook, layers))
            if notebook.evaluate("len(ws.stale)"):
                with pytest.raises(RuntimeError, match="stale"):
                    result_of(notebook)
            else:
                assert_is_fresh(notebook)
            notebook.run_from(top)
            assert_is_fresh(notebook)

        script = notebook.evaluate("ws.module.script()")
        notebook.restart()
        notebook.run_all()
        assert notebook.evaluate("ws.module.script()") == script
        assert notebook.page_errors == []


def test_the_view_follows_a_blank_run_and_runs_the_stale_cells(lab):
    helper = 'def scaled(v):\n    return v * R.const(2, "float32")'
    layers = [
        block('h = R.arg("x", R.Tensor((4,), "float32"))'),
        block("h = scaled(h)"),
        block("h = R.sin(h)"),
    ]
    with lab.open([SETUP, helper, *layers, block("R.func_ret_value(h)"), "ws", ""], width=700) as notebook:
        notebook.run_all()
        view = notebook.page.get_by_test_id("workspace-view")
        button = view.get_by_role("button", name="Run stale cells")
        expect(view).to_contain_text("R.sin(")
        expect(button).to_have_count(0)

        notebook.delete(4)
        notebook.run(6)
        view.scroll_into_view_if_needed()
        expect(view).not_to_contain_text("R.sin(")

        notebook.run(1, helper.replace("(2", "(3"))
        view.scroll_into_view_if_needed()
        expect(view.get_by_test_id("stale-cell")).to_contain_text(["`scaled`", "`h`"])
        assert_fits(view)
        button.click()
        expect(view).to_contain_text("R.const(3.0")
        expect(button).to_have_count(0)
        assert notebook.eventually("not ws.stale")
        np.testing.assert_allclose(result_of(notebook)[1], 3 * argument("x"))
        assert notebook.page_errors == []
