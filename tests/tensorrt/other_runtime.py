"""ONNX's checker and ONNX Runtime, as the judges of an exported file."""

import onnx
import onnxruntime

onnxruntime.set_default_logger_severity(4)


def run_checked(path, feeds):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    # An old target's inputs may have a type that TensorRT has, in place of the model's.
    types = {port.name: port.type.tensor_type.elem_type for port in onnx.load(path).graph.input}
    arrays = {
        name: feeds[name].astype(onnx.helper.tensor_dtype_to_np_dtype(element))
        for name, element in types.items()
    }
    return dict(
        zip((port.name for port in session.get_outputs()), session.run(None, arrays), strict=True)
    )
