#include "import/onnx/op_table.hpp"

#include <algorithm>
#include <array>
#include <tuple>

namespace cuboid::importer::onnx {
namespace {

struct KnownGap {
  std::string_view names;  // each between spaces
  std::string_view reason;
  std::string_view advice;
};

constexpr std::array kKnownGaps = {
    KnownGap{" Unique ", "this operator is not supported",
             "stop before it with --outputs, and do this step in your own code"},
    KnownGap{
        " Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike ",
        "an engine gives the same result on every run, so it draws no random numbers",
        "export the model in evaluation mode, or pass the noise as an input"},
    KnownGap{" ATen PythonOp ", "it is a call into PyTorch that the exporter left in the file",
             "export the model again with a newer opset, and without a fallback to ATen"},
};

[[noreturn]] void refuse_op(std::string_view domain, std::string_view name) {
  for (const KnownGap& gap : kKnownGaps) {
    if (gap.names.find(text(" {} ", name)) != std::string_view::npos) {
      refuse(std::string(gap.reason), gap.advice);
    }
  }
  if (domain.empty()) refuse("this operator is not supported");
  if (domain == "com.microsoft.nchwc") {
    refuse("ONNX Runtime laid this node out for the processor that saved the model",
           "use the original model, or save it at the level ORT_ENABLE_EXTENDED");
  }
  refuse(text("this custom operator, of the domain \"{}\", is not supported", domain),
         "export the model with standard operators in its place, stop before it with --outputs, or "
         "give it with --plugin");
}

}  // namespace

void accept_plugin_names(Call& call) {
  for (const char* name : {"name", "namespace", "version", "plugin_namespace", "plugin_version"})
    call.accept(name);
}

const std::vector<OpEntry>& op_table() {
  static const std::vector<OpEntry> table = [] {
    std::vector<OpEntry> entries;
    for (const OpList list :
         {activation_ops(), arithmetic_ops(), attention_ops(), control_ops(), detection_ops(),
          fused_ops(), indexing_ops(), loop_ops(), norm_ops(), patch_ops(), quantisation_ops(),
          recurrent_ops(), reduction_ops(), sampling_ops(), shape_ops(), signal_ops(), source_ops(),
          window_ops()}) {
      entries.insert(entries.end(), list.begin(), list.end());
    }
    std::sort(entries.begin(), entries.end(), [](const OpEntry& a, const OpEntry& b) {
      return std::tie(a.domain, a.name, a.first_opset) < std::tie(b.domain, b.name, b.first_opset);
    });
    return entries;
  }();
  return table;
}

const OpEntry& find_op(std::string_view domain, std::string_view name, int64_t opset) {
  const OpEntry* nearest = nullptr;
  for (const OpEntry& entry : op_table()) {
    if (entry.name != name || entry.domain != domain) continue;
    if (nearest == nullptr || entry.first_opset <= opset) nearest = &entry;
  }
  if (nearest != nullptr) return *nearest;
  // tf2onnx has left TensorFlow's ops in ONNX's own domain.
  for (const OpEntry& entry : op_table()) {
    if (entry.name != name) continue;
    if (entry.domain == kTensorRtDomain || (domain.empty() && entry.domain == kTensorFlowDomain))
      return entry;
  }
  refuse_op(domain, name);
}

}  // namespace cuboid::importer::onnx
