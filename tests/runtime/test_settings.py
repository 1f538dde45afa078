"""The user's JAX settings are followed, and none of them breaks a run."""

import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest

import workbench as wb

X = np.arange(8, dtype="float32").reshape(2, 4)
MIXED = """
@R.function
def main(x: R.Tensor((2, 4), "float32"), b: R.Tensor((4,), "float32")):
    y = R.nn.leakyrelu(x + b, 0.5) * R.const(2, "float32")
    return R.sum(R.max(y, 1)) + R.astype(R.mean(R.astype(x, "int32")), "float32")
"""
SETTINGS = {
    "rank promotion": partial(jax.numpy_rank_promotion, "raise"),
    "dtype promotion": partial(jax.numpy_dtype_promotion, "strict"),
    "transfer guard": partial(jax.transfer_guard, "disallow_explicit"),
    "debug nans": partial(jax.debug_nans, True),
    "disable jit": partial(jax.disable_jit, True),
    "tracer leaks": partial(jax.check_tracer_leaks, True),
    "compile-time evaluation": jax.ensure_compile_time_eval,
    "another mesh": lambda: jax.set_mesh(jax.make_mesh((2,), ("other",))),
}


def function_of(result):
    return wb.parse(f'@R.function\ndef main(x: R.Tensor((2, 4), "float32")):\n    return {result}')


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_strict_setting_breaks_neither_a_first_call_nor_a_repeated_one(setting, is_sharded, compilations):
    module = wb.parse(MIXED)
    if is_sharded:
        module = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[1]"})(module)
    with SETTINGS[setting]():
        main = wb.compile(module)["main"]
        assert [main(X, X[0]), main(X, **main.place(b=X[0]))] == [35, 35]
    assert main(X, X[0]) == 35
    with SETTINGS[setting]():
        assert main(X, X[0]) == 35


@pytest.mark.parametrize("setting", ["rank promotion", "dtype promotion", "disable jit", "tracer leaks"])
def test_a_strict_setting_does_not_break_a_gradient(setting):
    module = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[1]"})(wb.parse(MIXED))
    with SETTINGS[setting]():
        assert jax.jit(jax.grad(wb.compile(module)["main"], 1))(X, X[0]).tolist() == [0, 0, 0, 4]


def test_the_default_device_is_read_at_each_call():
    main = wb.compile(function_of("x + R.const(1.0)"), results="jax")["main"]
    for device in (jax.devices()[2], jax.devices()[0], jax.devices()[2]):
        with jax.default_device(device):
            assert main(X).devices() == main.place(x=X)["x"].devices() == {device}
    assert main(X).devices() == {jax.devices()[0]}
    with jax.default_device("cpu"):
        assert main(X).devices() == {jax.devices()[0]}


def test_the_users_precision_holds_unless_one_is_given():
    module = function_of("x @ R.permute_dims(x)")
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in wb.compile(module)["main"].stablehlo(X)
        assert "HIGHEST" in wb.compile(module, precision="highest")["main"].stablehlo(X)


def test_a_nan_in_a_result_is_reported_if_the_user_asks():
    main = wb.compile(function_of("R.sqrt(x)"))["main"]
    assert np.isnan(main(-X)).any()
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match=r"nan.*`main`"):
        main(-X)


BROKEN_BACKEND = """
import jax.extend.backend
import workbench as wb

def fail():
    raise RuntimeError("the driver is too old")

jax.extend.backend.register_backend_factory("broken", fail)
try:
    wb.compile(wb.IRModule())
except wb.WorkbenchError as error:
    print(error)
"""


def test_a_backend_that_cannot_start_gives_its_reason():
    environment = {**os.environ, "JAX_PLATFORMS": "broken,cpu"}
    done = subprocess.run(
        [sys.executable, "-c", BROKEN_BACKEND], capture_output=True, text=True, env=environment
    )
    assert "the driver is too old" in done.stdout, done.stderr


def test_a_gpu_that_failed_quietly_gives_its_reason(monkeypatch):
    jax.devices()
    monkeypatch.setattr("jax._src.xla_bridge._backend_errors", {"cuda": "the driver is too old"})
    with pytest.raises(wb.WorkbenchError, match="the driver is too old"):
        wb.compile(wb.IRModule(), platform="gpu")
