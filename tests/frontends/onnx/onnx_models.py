"""Small ONNX models, and ONNX Runtime's answers for them."""

import onnx.parser
import onnxruntime
from corpus_cases import assert_same

import workbench as wb


def model_of(graph, opset):
    """From ONNX's own text form, such as `g (float[n] x) => (float[n] y) { y = Relu(x) }`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{graph}')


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
