#include "export/target.hpp"

#include <array>

#include "base/text.hpp"

namespace cuboid::exporter {
namespace {

// What each version added, from the operator tables and the changelog of NVIDIA's onnx-tensorrt.
constexpr std::array<std::string_view, 6> kAddedOps = {
    " Abs Acos Acosh Add ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Cast "
    "Ceil Clip Concat Constant Conv ConvTranspose Cos Cosh DepthToSpace Div Dropout Elu Exp "
    "Flatten "
    "Floor Gather Gemm GlobalAveragePool GlobalMaxPool HardSigmoid Identity ImageScaler "
    "InstanceNormalization LRN LeakyRelu Log LogSoftmax MatMul Max MaxPool Mean Min Mul Neg PRelu "
    "Pad ParametricSoftplus Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp "
    "ReduceMax "
    "ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape ScaledTanh Selu Shape "
    "Sigmoid Sin Sinh Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan "
    "Tanh ThresholdedRelu TopK Transpose Unsqueeze Upsample ",
    " And ConstantOfShape DequantizeLinear Equal Erf Expand GRU Greater LSTM Less Loop Not Or "
    "QuantizeLinear RNN RandomUniform RandomUniformLike Range Resize Scan Size Tile Where ",
    "",
    " Celu CumSum Einsum EyeLike GatherElements GatherND GlobalLpPool GreaterOrEqual If IsNaN "
    "LessOrEqual LpNormalization LpPool NonMaxSuppression ReverseSequence Round Scatter "
    "ScatterElements ScatterND Sign ",
    " CastLike GridSample GroupNormalization HardSwish IsInf LayerNormalization "
    "MeanVarianceNormalization Mod NonZero OneHot RandomNormal RandomNormalLike RoiAlign Shrink "
    "Trilu Xor ",
    " Attention BlackmanWindow DeformConv Gelu HammingWindow HannWindow Hardmax Mish "
    "RMSNormalization RotaryEmbedding STFT TensorScatter "};

}  // namespace

int highest_opset(Target target) {
  constexpr std::array kOpsets = {9, 11, 11, 13, 17, 20, 20};
  return kOpsets.at(static_cast<size_t>(target));
}

bool knows_op(Target target, std::string_view op) {
  if (target == Target::kStandard) return true;
  for (size_t version = 0; version <= static_cast<size_t>(target); ++version) {
    if (kAddedOps[version].find(text(" {} ", op)) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace cuboid::exporter
