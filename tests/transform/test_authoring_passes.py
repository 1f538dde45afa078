from dataclasses import replace

import pytest
import tvm

import workbench as wb
from workbench import transform
from workbench.script import relax as R
from workbench.transform import Mutator, PassContext, Sequential, function_pass, module_pass

TEXT = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        dead = R.cos(x)
        a = R.exp(x)
        b = R.sin(a)
        return b
"""
MODULE = wb.parse(TEXT)


def events(passes, instruments, module, **settings):
    """What an instrument sees of one pipeline, with either implementation of the machinery."""
    seen = []

    @instruments.pass_instrument
    class Watcher:
        def enter_pass_ctx(self):
            seen.append("enter")

        def exit_pass_ctx(self):
            seen.append("exit")

        def should_run(self, mod, info):
            seen.append(f"ask {info.name}")
            return info.name != "vetoed"

        def run_before_pass(self, mod, info):
            seen.append(f"before {info.name}")

        def run_after_pass(self, mod, info):
            seen.append(f"after {info.name} {info.opt_level}")

    def idle(name, level):
        return passes.module_pass(lambda mod, context: mod, opt_level=level, name=name)

    inner = passes.Sequential([idle("vetoed", 0), idle("costly", 3)], name="inner")
    with passes.PassContext(instruments=[Watcher()], **settings):
        passes.Sequential([idle("first", 1), inner])(module)
    return seen


@pytest.mark.parametrize(
    "settings",
    [{}, {"opt_level": 3}, {"required_pass": ["vetoed", "costly"]}, {"disabled_pass": ["inner"]}],
    ids=str,
)
def test_instruments_see_what_tvms_do(settings):
    theirs = events(tvm.transform, tvm.ir.instrument, tvm.script.from_source(TEXT), **settings)
    assert events(transform, transform, MODULE, **settings) == theirs


def test_an_instrument_that_fails_to_enter_leaves_none_open():
    closed = []

    class Closes(transform.PassInstrument):
        def exit_pass_ctx(self):
            closed.append(self)

    class Fails(transform.PassInstrument):
        def enter_pass_ctx(self):
            raise OSError

    with pytest.raises(OSError), PassContext(opt_level=0, instruments=[Closes(), Fails()]):
        pass
    assert len(closed) == 1 and PassContext.current().opt_level == 2


def test_the_ready_instruments(tmp_path, capsys):
    (tmp_path / "007_stale.py").touch()
    (tmp_path / "notes.py").touch()
    timing = transform.PassTimingInstrument()
    with PassContext(
        instruments=[timing, transform.PrintAfterAll(), transform.DumpIR(tmp_path, refresh=True)]
    ):
        result = Sequential([transform.DeadCodeElimination()])(MODULE)
    assert [entry[:2] for entry in timing.timings] == [(0, "sequential"), (1, "DeadCodeElimination")]
    assert "\n  DeadCodeElimination: " in timing.render()
    assert f"# After DeadCodeElimination\n{result!r}" in capsys.readouterr().out
    original, last, notes = sorted(tmp_path.iterdir())
    assert (original.name, last.name, notes.name) == (
        "000_original.py",
        "001_DeadCodeElimination.py",
        "notes.py",
    )
    wb.assert_structural_equal(wb.parse(last.read_text()), result)


def test_classes_make_passes_that_keep_their_state():
    @function_pass(opt_level=1, required=["DeadCodeElimination"])
    class Tag:
        def __init__(self, label):
            self.label = label

        def transform_function(self, function, mod, context):
            return function.with_attr(self.label, len(function.body.bindings))

    tag = Tag("size")
    assert (tag.label, tag.info) == ("size", transform.PassInfo(1, "Tag", ("DeadCodeElimination",)))
    assert tag(MODULE)["main"].attrs["size"] == 3
    pipeline = Sequential([Tag("other"), tag])
    assert list(pipeline) == [pipeline[0], tag]
    assert pipeline[1:](MODULE)["main"].attrs.without("global_symbol") == {"size": 2}


@module_pass
class Divides(Mutator):
    def visit_call(self, call):
        if call.op is R.sin:
            return 1 / 0
        return None


@function_pass
class MisspellsAnArgument(Mutator):
    def visit_call(self, call):
        if call.op is R.sin:
            return R.sum(call.args[0], axes=0)
        return None


@module_pass(name="Mistypes")
class Mistypes(Mutator):
    def visit_call(self, call):
        if call.op is R.sin:
            return R.add(call.args[0], R.const(1, "int8"))
        return None


@function_pass(name="Reverses")
def reverses(function, mod, context):
    [block] = function.body.blocks
    return replace(function, body=replace(function.body, blocks=(wb.BindingBlock(block.bindings[::-1]),)))


@pytest.mark.parametrize(
    ("faulty", "cause", "line"),
    [
        (Divides(), "ZeroDivisionError", "return 1 / 0"),
        (MisspellsAnArgument(), "axes", "return R.sum(call.args[0], axes=0)"),
        (Mistypes(), "int8", '@module_pass(name="Mistypes")'),
        (reverses, "ill-formed", '@function_pass(name="Reverses")'),
    ],
    ids=lambda part: getattr(part, "name", ""),
)
def test_a_fault_names_the_pass_the_binding_and_the_line(faulty, cause, line):
    with pytest.raises(wb.WorkbenchError, match=cause) as caught:
        Sequential([faulty])(MODULE)
    assert (caught.value.pass_name, caught.value.binding) == (faulty.name, "b")
    assert str(caught.value).count(line) == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: module_pass(lambda mod, context: None)(MODULE), "must return a module"),
        (lambda: function_pass(lambda function, mod, context: None)(MODULE), "a function for `main`"),
        (lambda: module_pass(dict), "class with `transform_module`"),
        (lambda: Sequential([module_pass(print, required=["Nothing"])])(MODULE), "requires 'Nothing'"),
        (lambda: PassContext(instruments=[transform.PrintAfterAll]), "not an instrument"),
        (lambda: PassContext(disabled_pass="FuseOps"), "list of names"),
        (lambda: type("Ported", (Mutator,), {"visit_call_": print}), "would never run"),
        (lambda: Mutator().emit(R.const(1)), "while the mutator is rewriting"),
        (lambda: Mutator().rewrite("text"), "expected a module"),
        (lambda: transform.is_op("relax.matmull"), "no operator"),
        (lambda: transform.is_op("relax.exp")(1), "expected a pattern"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake()
