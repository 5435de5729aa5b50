#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "import/onnx/call.hpp"

namespace cuboid::importer::onnx {

constexpr int kOldestOpset = 6;
constexpr int kNewestOpset = 29;

constexpr std::string_view kTensorFlowDomain = "ai.onnx.converters.tensorflow";
constexpr std::string_view kMicrosoftDomain = "com.microsoft";
// TensorRT knows a plugin by its name alone, so these entries serve every domain.
constexpr std::string_view kTensorRtDomain = "TRT";

struct OpEntry {
  std::string_view name;
  int first_opset;  // of ONNX's own domain; the others have one version
  void (*import)(Call&);
  int last_opset = kNewestOpset;
  std::string_view domain;
};

using OpList = std::span<const OpEntry>;

// One list for each ops_*.cpp.
OpList activation_ops();
OpList arithmetic_ops();
OpList attention_ops();
OpList control_ops();
OpList detection_ops();
OpList fused_ops();
OpList indexing_ops();
OpList loop_ops();
OpList norm_ops();
OpList patch_ops();
OpList quantisation_ops();
OpList recurrent_ops();
OpList reduction_ops();
OpList sampling_ops();
OpList shape_ops();
OpList signal_ops();
OpList source_ops();
OpList window_ops();

// Accepts the attributes that only help TensorRT to find a plugin.
void accept_plugin_names(Call& call);

// Sorted by domain, name and version.
const std::vector<OpEntry>& op_table();

// The entry for that opset, or else the op's nearest one. Refuses an op that has none.
const OpEntry& find_op(std::string_view domain, std::string_view name, int64_t opset);

}  // namespace cuboid::importer::onnx
