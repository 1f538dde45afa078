"""Detection and gradient operators where TVM is no reference, against ONNX Runtime and JAX."""

import jax
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import workbench as wb


def function_of(call, **arrays):
    params = ", ".join(f'{name}: R.Tensor({x.shape}, "{x.dtype}")' for name, x in arrays.items())
    return wb.parse(f"@R.function\ndef main({params}):\n    return {call}")


def on_onnx_runtime(operator, **arrays):
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    output = helper.make_tensor_value_info("out", TensorProto.INT64, None)
    graph = helper.make_graph([helper.make_node(operator, list(arrays), ["out"])], "", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)[0]


@pytest.mark.parametrize("seed", range(4))
def test_suppression_in_each_class_is_onnxs_for_any_scores_and_limits(seed):
    random = np.random.default_rng(seed)
    arrays = {
        "boxes": random.uniform(0, 2, (2, 12, 4)).astype("float32"),
        "scores": random.normal(size=(2, 3, 12)).astype("float32"),
        "most": np.int64([3 + 2 * seed]),
        "overlap": np.float32([seed / 10]),
        "least": np.float32([-1.5]),
    }
    main = wb.interpret(
        function_of(f"R.vision.all_class_non_max_suppression({', '.join(arrays)})", **arrays)
    )["main"]
    rows, count = main(*arrays.values())
    np.testing.assert_array_equal(rows, on_onnx_runtime("NonMaxSuppression", **arrays))
    assert count == len(rows)


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        ("R.nn.max_pool2d(x, {}, 1, True)", "R.grad.max_pool2d_backward(g, x, {}, 1, True)"),
        (
            "R.nn.avg_pool2d(x, {}, (1, 2), True, True)",
            "R.grad.avg_pool2d_backward(g, x, {}, (1, 2), True, True)",
        ),
        (
            "R.take(x, R.const([[0, 2], [2, -1]]), -2)",
            "R.grad.take_backward(g, x, R.const([[0, 2], [2, -1]]), -2)",
        ),
    ],
    ids=["max_pool2d", "avg_pool2d", "take"],
)
def test_a_backward_operator_is_jaxs_gradient_of_the_forward_one(forward, backward):
    random, window = np.random.default_rng(0), "(2, 3), (2, 1), (1, 0, 1, 2)"
    x = random.normal(size=(1, 2, 5, 7)).astype("float32")
    y, pull_back = jax.vjp(wb.compile(function_of(forward.format(window), x=x))["main"], x)
    g = random.normal(size=y.shape).astype("float32")
    actual = wb.interpret(function_of(backward.format(window), g=g, x=x))["main"](g, x)
    np.testing.assert_allclose(actual, pull_back(g)[0], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_a_region_must_be_near_an_image_that_exists(executor):
    x = np.ones((2, 1, 4, 4), "float32")
    call = 'R.vision.roi_align(x, rois, 2, 1.0, aligned=True, mode="max")'
    main = executor(function_of(call, x=x, rois=np.zeros((1, 5), "float32")))["main"]
    assert not np.any(main(x, np.float32([[1, 2, 2, 2, 2]])))
    for region, says in [
        ([2, 0, 0, 1, 1], "one of the 2 images"),
        ([0, 0, 0, np.nan, 1], "must be finite"),
        ([0, 0, 0, 1e6, 1e6], "far larger than its image"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=says):
            main(x, np.float32([region]))
