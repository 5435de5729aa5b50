"""torch2trt's function and class, so that a script changes only its import."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._calibration import MOST_BATCHES
from .._errors import InvalidError, warn
from ._calling import describe_call
from ._compile import compile
from ._module import CompiledModule
from ._trees import tensors_in

TRTModule = CompiledModule

_DEFAULT_WORKSPACE_BYTES = 1 << 25


def _shapes_in(shapes: Any) -> list[tuple[int, ...]]:
    """They are nested as the inputs are."""
    items = list(shapes.values() if isinstance(shapes, Mapping) else shapes)
    if all(isinstance(item, numbers.Integral) for item in items):
        return [tuple(map(int, items))]
    return [shape for item in items for shape in _shapes_in(item)]


def _checked_shapes(name: str, given: Any, examples: Sequence[torch.Tensor]) -> list[Any]:
    shapes = _shapes_in(given)
    if [len(shape) for shape in shapes] != [example.ndim for example in examples]:
        wanted = [list(example.shape) for example in examples]
        raise InvalidError(f"{name} is {given}, but must have the ranks of the inputs, {wanted}")
    return shapes


def _calibration(dataset: Any, algorithm: object) -> dict[str, Any]:
    """Each item is nested as the inputs are. The algorithm is TensorRT's CalibrationAlgoType."""
    named = str(getattr(algorithm, "name", algorithm)).lower()
    methods = {"entropy": "entropy", "max": "max", "legacy": "percentile"}
    method = next((own for word, own in methods.items() if word in named), None)
    step = len(dataset) // MOST_BATCHES + 1
    batches = [list(tensors_in(dataset[index])) for index in range(0, len(dataset), step)]
    return {"precision": "int8", "calibrate": batches, "calibration": method}


def torch2trt(
    module: nn.Module,
    inputs: Any,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    log_level: object = None,
    fp16_mode: bool = False,
    max_workspace_size: int = _DEFAULT_WORKSPACE_BYTES,
    strict_type_constraints: bool = False,
    keep_network: bool | None = None,
    int8_mode: bool = False,
    int8_calib_dataset: object = None,
    int8_calib_algorithm: object = None,
    use_onnx: bool = False,
    default_device_type: object = None,
    dla_core: int = 0,
    gpu_fallback: bool = True,
    device_types: Mapping[Any, Any] | None = None,
    min_shapes: Any = None,
    max_shapes: Any = None,
    opt_shapes: Any = None,
    onnx_opset: int | None = None,
    max_batch_size: int | None = None,
    avg_timing_iterations: int | None = None,
    **kwargs: Any,
) -> CompiledModule:
    """`compile()` with torch2trt's arguments. One warning lists those that are not honoured."""
    is_dataset = hasattr(inputs, "__getitem__") and not isinstance(
        inputs, list | tuple | Mapping | torch.Tensor
    )
    dataset = inputs if int8_calib_dataset is None and is_dataset else int8_calib_dataset
    no_int8, no_dla = "int8_mode is off", "cuboid does not use the DLA"
    no_data = "an example cannot calibrate INT8, so it runs in FP16; give int8_calib_dataset"
    ignored = [
        ("log_level", log_level is not None, 'set the level of the logger "cuboid"'),
        (
            "max_workspace_size",
            max_workspace_size != _DEFAULT_WORKSPACE_BYTES,
            "an engine takes the memory that its shapes need",
        ),
        ("strict_type_constraints", strict_type_constraints, "sums and norms stay in FP32"),
        ("keep_network", keep_network, "there is no .network; see cuboid.inspect(module.engine)"),
        ("int8_mode", int8_mode and dataset is None, no_data),
        ("int8_calib_dataset", int8_calib_dataset is not None and not int8_mode, no_int8),
        ("int8_calib_algorithm", int8_calib_algorithm is not None and not int8_mode, no_int8),
        ("default_device_type", "GPU" not in str(default_device_type or "GPU"), no_dla),
        ("dla_core", dla_core != 0, no_dla),
        ("gpu_fallback", not gpu_fallback, no_dla),
        ("device_types", device_types, no_dla),
        ("onnx_opset", onnx_opset is not None, "cuboid chooses it"),
        ("avg_timing_iterations", avg_timing_iterations is not None, "the tuner chooses it"),
        *((name, True, "cuboid does not know it") for name in kwargs),
    ]
    if listed := [f"{name} ({reason})" for name, is_given, reason in ignored if is_given]:
        warn(f"torch2trt: not honoured: {'; '.join(listed)}")

    example = inputs[0] if is_dataset else inputs
    calling, tensors = describe_call(module, example, {})
    names = list(input_names or calling.input_names)
    # An axis is open if any two of the shapes that we are told of differ on it.
    told = [
        _checked_shapes(name, given, tensors)
        for name, given in dict(
            min_shapes=min_shapes, max_shapes=max_shapes, opt_shapes=opt_shapes
        ).items()
        if given is not None
    ]
    for index in range(1, len(inputs) if is_dataset else 0):
        shapes = [tensor.shape for tensor in tensors_in(inputs[index])]
        told.append(_checked_shapes(f"item {index} of the dataset", shapes, tensors))
    dynamic: dict[str, dict[int, tuple[int, int]]] = {}
    for index, (name, tensor) in enumerate(zip(names, tensors, strict=False)):
        dynamic[name] = {}
        for axis, extent in enumerate(tensor.shape):
            extents = [extent, *(shapes[index][axis] for shapes in told)]
            if axis == 0 and max_batch_size is not None:
                extents += [1, max_batch_size]
            if min(extents) < max(extents):
                dynamic[name][axis] = max(min(extents), 1), max(extents)
    precision: dict[str, Any] = {"precision": "fp16" if fp16_mode or int8_mode else None}
    if int8_mode and dataset is not None:
        precision = _calibration(dataset, int8_calib_algorithm)
    return compile(
        module,
        example,
        **precision,
        dynamic=dynamic,
        input_names=input_names,
        output_names=output_names,
        tune_shape=opt_shapes and dict(zip(names, _shapes_in(opt_shapes), strict=False)),
    )
