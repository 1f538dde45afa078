"""Small ONNX models, and ONNX Runtime's answers for them."""

import zlib
from itertools import zip_longest

import onnx.parser
import onnx.reference
import onnxruntime
from corpus_cases import assert_same
from ops.harness import FULL_SWEEP

import workbench as wb


def model_of(graph, opset):
    """From ONNX's own text form, such as `g (float[n] x) => (float[n] y) { y = Relu(x) }`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{graph}')


def node_model(operator, inputs, outputs=1, *, constants=(), symbolic=None, opset=22, **attributes):
    """A model of one node, and the arrays to call it with. `operator` may have a domain before its name.

    `inputs` are arrays, or None for those left out, or `TensorProto`s. These last, and the positions in
    `constants`, become initializers. `symbolic` names sizes, as `{position: "batch length"}`. `outputs` is a
    count, or the positions that are wanted.
    """
    (domain, _, name), helper = operator.rpartition("."), onnx.helper
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    node = helper.make_node(
        name,
        ["" if x is None else f"x{at}" for at, x in enumerate(inputs)],
        [f"y{at}" if at in wanted else "" for at in range(max(wanted) + 1)],
        domain=domain,
        **attributes,
    )
    graph, fed = helper.make_graph([node], "g", [], [onnx.ValueInfoProto(name=f"y{at}") for at in wanted]), []
    for at, x in enumerate(inputs):
        if isinstance(x, onnx.TensorProto) or at in constants:
            graph.initializer.append(
                x if isinstance(x, onnx.TensorProto) else onnx.numpy_helper.from_array(x)
            )
            graph.initializer[-1].name = f"x{at}"
        elif x is not None:
            names = (symbolic or {}).get(at, "").split()
            dims = [
                size if name == "_" else name for size, name in zip_longest(x.shape, names, fillvalue="_")
            ]
            graph.input.append(
                helper.make_tensor_value_info(f"x{at}", helper.np_dtype_to_tensor_dtype(x.dtype), dims)
            )
            fed.append(x)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), fed


def assert_node(*args, reference=None, rtol=1e-4, atol=1e-5, **kwargs):
    """Checks `node_model` against ONNX Runtime or another `reference`. JAX gets a sample of the cases."""
    model, fed = node_model(*args, **kwargs)
    module, expected = wb.from_onnx(model), (reference or on_runtime)(model, fed)
    wb.check_well_formed(module)
    on_jax = FULL_SWEEP or zlib.crc32(model.SerializeToString()) % 8 == 0
    for executor in (wb.interpret, wb.compile)[: 1 + on_jax]:
        assert_same(executor(module)["main"](*fed), expected, rtol, atol)
    if FULL_SWEEP:
        wb.to_tvm(module)
    return module


def on_reference(model, inputs):
    """ONNX's own implementation in NumPy, for what ONNX Runtime lacks."""
    feed = {each.name: value for each, value in zip(model.graph.input, inputs, strict=True)}
    outputs = onnx.reference.ReferenceEvaluator(model).run(None, feed)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def on_runtime(model, inputs):
    """One output bare and several as a tuple, as `main` gives them."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    feed = {each.name: value for each, value in zip(session.get_inputs(), inputs, strict=True)}
    outputs = session.run(None, feed)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def assert_as_runtime(model, *input_lists, rtol=1e-4, atol=1e-5):
    """Imports once, and checks each list of inputs on both executors. Returns the module."""
    module = wb.from_onnx(model)
    wb.check_well_formed(module)
    programs = wb.interpret(wb.parse(module.script())), wb.compile(module)
    for inputs in input_lists:
        expected = on_runtime(model, inputs)
        for program in programs:
            assert_same(program["main"](*inputs), expected, rtol, atol)
    return module
