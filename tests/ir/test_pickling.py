"""Modules, their parts and the results about them survive `pickle` and `copy.deepcopy`."""

import copy
import os
import pickle
import subprocess
import sys

import cloudpickle
import ml_dtypes
import numpy as np
import pytest
from corpus_cases import ALL, SUPPORTED

import workbench as wb
from workbench import limits
from workbench.analysis import nested_bindings
from workbench.extend import Tensor, like_input, operator
from workbench.ir import Op, Origin
from workbench.script import relax as R, tir as T

passes = wb.transform
SHARDED = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @R.function
    def main(x: R.Tensor((4, 8), "float32"), w: R.Tensor((8, 2), "float32")):
        split = R.dist.annotate_sharding(x, "mesh[0]", "S[1]")
        y = R.matmul(split, w)
        return y
"""


def pickled(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


def origins(module):
    return [(each.var.name, repr(each.origin)) for name in module for each in nested_bindings(module[name])]


def assert_survives(module):
    twin = pickled(module)
    wb.assert_structural_equal(twin, module)
    assert twin.script() == module.script()
    assert origins(twin) == origins(module)
    return twin


def printed_elsewhere(program, value):
    """What `program` prints in a new process, whose strings hash differently, once `value` is unpickled."""
    return subprocess.check_output(
        [sys.executable, "-c", f"import pickle, sys\nvalue = sys.stdin.buffer.read()\n{program}"],
        input=pickle.dumps(value),
        env={**os.environ, "PYTHONHASHSEED": "7"},
    ).decode()


@pytest.mark.parametrize("case", ALL, ids=str)
def test_the_corpus_survives(case):
    twin = assert_survives(wb.parse(case.text()))
    if case in SUPPORTED:
        case.check(wb.interpret(twin))


def test_cloudpickle_takes_a_module_with_symbols():
    """joblib and the cluster use it, and it copies by value what `pickle` would name."""
    module = passes.LegalizeOps()(
        wb.parse('@R.function\ndef main(x: R.Tensor(("n",), "int8")): return x + x')
    )
    wb.assert_structural_equal(pickle.loads(cloudpickle.dumps(module)), module)


@pytest.mark.sliced(first=12, second=2)
@pytest.mark.parametrize("case", SUPPORTED, ids=str)
@pytest.mark.sliced(first=5)
def test_a_trace_and_every_stage_in_it_survive(case):
    trace = wb.trace([passes.LegalizeOps(), passes.FuseOps(), passes.vm_pipeline()], wb.parse(case.text()))
    for module in trace.modules:
        assert_survives(module)
    diffs = [repr(step.diff) for step in trace.steps]
    for twin in (pickled(trace), copy.deepcopy(trace)):
        assert [repr(wb.diff(step.before, step.after)) for step in twin.steps] == diffs
        assert repr(twin) == repr(trace)


@pytest.mark.parametrize("protocol", [0, 2, pickle.HIGHEST_PROTOCOL])
def test_parts_of_a_module_survive_by_themselves(protocol):
    module = passes.PropagateSharding()(wb.parse(SHARDED))
    main, legal = module["main"], passes.LegalizeOps()(module)
    info = main.params[0].struct_info
    parts = [main, legal["matmul"], info, info.device_mesh, main.body.bindings[-1].value, R.shape(("n", 2))]
    for part in parts:
        assert pickled(part, protocol).script() == part.script()
        assert copy.deepcopy(part) is part
    assert pickled(R.nn.relu, protocol) is R.nn.relu


def test_symbols_keep_their_identity():
    private = T.int64()
    named, first, second = pickled((R.Tensor(("n",)), private, private + 1))
    assert named == R.Tensor(("n",))
    assert first is second.args[0]
    assert first is not private


def test_a_workspaces_module_and_values_survive():
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor(("n",), "float32"))
        R.func_ret_value(R.exp(x))
    assert_survives(ws.module)
    module, var = pickled((ws.module, x))
    assert var is module["main"].params[0]


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_constants_stay_read_only_aligned_and_shared(dtype, protocol):
    weight = R.const(np.arange(4096).astype(dtype))
    first, again, retyped = pickled((weight, weight, weight.retyped(R.Tensor(ndim=1))), protocol)
    np.testing.assert_array_equal(first.data, weight.data, strict=True)
    assert first is again
    assert first.data is retyped.data
    assert not first.data.flags.writeable
    assert first.data.ctypes.data % 64 == 0


def test_another_process_finds_the_same_types_symbols_and_values():
    text = """
@R.function
def main(x: R.Tensor(("n",), "bfloat16")):
    return R.add(x, R.const(1.5, "bfloat16"))
"""
    program = f"""
module, table = pickle.loads(value)
import numpy as np, workbench as wb
R = wb.script.relax
print(wb.structural_hash(module) == wb.structural_hash(wb.parse({text!r})))
print(table[R.Tensor(("n",), "bfloat16")], table[R.device_mesh((2,), [0, 1])], table[wb.VDevice("cuda")])
print(wb.interpret(module)["main"](np.ones(2, "bfloat16")))
"""
    table = {R.Tensor(("n",), "bfloat16"): 1, R.device_mesh((2,), range(2)): 2, wb.VDevice("cuda"): 3}
    assert printed_elsewhere(program, (wb.parse(text), table)) == "True\n1 2 3\n[2.5 2.5]\n"


def test_a_users_operator_must_be_declared_where_it_is_unpickled(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Op, "registry", dict(Op.registry))

        @operator("pickled.twice", infer=like_input)
        def twice(xp, data: Tensor):
            return data * 2

        data = pickle.dumps(twice(R.const(1.0)))
        assert pickle.loads(data).op is twice
    with pytest.raises(wb.UnsupportedError, match=r"R\.pickled\.twice, which is not declared"):
        pickle.loads(data)


def test_long_functions_and_long_chains_of_origins_need_no_recursion():
    count = 100_000 if os.environ.get("WORKBENCH_SWEEP") == "full" else 3_000
    info, origin, bindings = R.Tensor((2,), "float32"), Origin(), []
    x = last = wb.Var("x", info)
    for _ in range(count):
        origin = Origin.derived("Pass", origin)
        bindings.append(wb.Binding(wb.Var("y", info), R.exp(last), origin))
        last = bindings[-1].var
    function = wb.Function((x,), wb.SeqExpr((wb.BindingBlock(tuple(bindings[::-1])),), last, info), info)
    newest, *_, oldest = (twin := pickled(function)).body.bindings
    assert oldest.value.args[0] is twin.params[0]
    assert len(list(newest.origin.lineage())) == count + 1


def test_the_deepest_nesting_survives_and_stays_limited():
    info = R.Tensor((), "bool")
    x = wb.Var("x", info)
    body = leaf = wb.SeqExpr((), x, info)
    for _ in range(limits.SCOPE_DEPTH.most):
        binding = wb.Binding(wb.Var("y", info), wb.If(x, body, leaf))
        body = wb.SeqExpr((wb.BindingBlock((binding,)),), binding.var, info)
    assert len(list(nested_bindings(pickled(wb.Function((x,), body, info))))) == limits.SCOPE_DEPTH.most
    size = T.int64()
    for _ in range(limits.SCALAR_DEPTH.most):
        size += 1
    with pytest.raises(wb.WorkbenchError, match="nesting"):
        pickled(size) + 1


def test_errors_keep_their_kind_line_and_details():
    with pytest.raises(wb.WorkbenchError) as typo:
        wb.parse(SHARDED.replace("matmul", "matmull"))
    with pytest.raises(KeyError) as missing:
        wb.parse(SHARDED)["other"]
    typo.value.pass_name = "Mine"
    for error in (typo.value, missing.value):
        for twin in (pickled(error), copy.deepcopy(error)):
            assert (type(twin), str(twin), twin.pass_name) == (type(error), str(error), error.pass_name)


def test_results_survive_after_they_have_been_read():
    original = wb.parse(SHARDED)
    module = passes.PropagateSharding()(original)
    assert repr(wb.why_sharded(pickled(module), "y")) == repr(wb.why_sharded(module, "y"))
    for result in (
        wb.plan(module),
        wb.diff(original, module),
        wb.graph(module),
        wb.values(original),
        wb.trace([passes.LegalizeOps()], original, [np.ones((4, 8), "f4"), np.ones((8, 2), "f4")]),
    ):
        text = repr(result)
        assert repr(pickled(result)) == repr(copy.deepcopy(result)) == text
