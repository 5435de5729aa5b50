"""TensorRT's Python API, in the spellings of versions 5 to 11 at once, on cuboid's engines.

>>> from cuboid import tensorrt as trt

With a GPU, addresses and streams are those of the current CUDA context. With none, engines run on
the CPU and addresses are the host's.
"""

from typing import TYPE_CHECKING, Any

from ._base import lacking as _lacking
from ._builder import Builder
from ._calibration import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from ._config import IBuilderConfig, IOptimizationProfile, IProgressMonitor, ITimingCache
from ._engine import EngineInspector, ICudaEngine, IStreamReader, IStreamReaderV2, Runtime
from ._enums import (
    ActivationType,
    BuilderFlag,
    CalibrationAlgoType,
    DataType,
    DeviceType,
    ElementWiseOperation,
    EngineCapability,
    ErrorCode,
    ExecutionContextAllocationStrategy,
    GatherMode,
    HardwareCompatibilityLevel,
    InterpolationMode,
    LayerInformationFormat,
    LayerType,
    MatrixOperation,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PaddingMode,
    PoolingType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    ReduceOperation,
    ResizeCoordinateTransformation,
    ResizeMode,
    ResizeRoundMode,
    ResizeSelector,
    SampleMode,
    ScaleMode,
    SliceMode,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TilingOptimizationLevel,
    TopKOperation,
    UnaryOperation,
)
from ._execution import IDebugListener, IExecutionContext, IOutputAllocator
from ._graph import ILayer, ITensor
from ._layers_math import (
    IActivationLayer,
    IDequantizeLayer,
    IEinsumLayer,
    IElementWiseLayer,
    IMatrixMultiplyLayer,
    IParametricReLULayer,
    IQuantizeLayer,
    IReduceLayer,
    IScaleLayer,
    ISelectLayer,
    ISoftMaxLayer,
    ITopKLayer,
    IUnaryLayer,
)
from ._layers_shape import (
    ICastLayer,
    IConcatenationLayer,
    IConstantLayer,
    IGatherLayer,
    IIdentityLayer,
    IPaddingLayer,
    IShapeLayer,
    IShuffleLayer,
    ISliceLayer,
    ISqueezeLayer,
    IUnsqueezeLayer,
)
from ._layers_window import (
    IConvolutionLayer,
    IDeconvolutionLayer,
    IFullyConnectedLayer,
    IGridSampleLayer,
    ILRNLayer,
    INormalizationLayer,
    IPoolingLayer,
    IResizeLayer,
)
from ._logger import ILogger, Logger
from ._network import INetworkDefinition
from ._parser import OnnxParser, ParserError
from ._types import (
    Dims,
    Dims2,
    Dims3,
    Dims4,
    DimsCHW,
    DimsHW,
    DimsNCHW,
    IHostMemory,
    Permutation,
    Weights,
    nptype,
    volume,
)

# The one version that had both bindings and named tensors. Scripts compare its first character too,
# so a 10 would pass for older than 7.
__version__ = "8.6.1"

float32, float16, bfloat16 = DataType.FLOAT, DataType.HALF, DataType.BF16
int8, uint8, int32, int64 = DataType.INT8, DataType.UINT8, DataType.INT32, DataType.INT64
fp8, int4 = DataType.FP8, DataType.INT4  # for tables of types; no tensor can have them
bool = DataType.BOOL


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> Any:
    """The plugins that cuboid knows are built in."""
    return True


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        raise _lacking(name)
