#include "import/tensorflow/op_table.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "import/tensorflow/training.hpp"

namespace cuboid::importer::tensorflow {
namespace {

constexpr auto kStructuralOps = std::to_array<std::string_view>(
    {kIdentityOps, kCallOps, kIfOps, kCaseOps, kSwitchOps, kMergeOps, kWhileOps, kEnterOps,
     kExitOps, kPlaceholderOps, kVariableOps, "IdentityN LoopCond NextIteration"});

struct KnownGap {
  std::string_view name_parts;
  std::string_view reason;
  std::string_view advice;
};

constexpr std::array kKnownGaps = {
    KnownGap{"Iterator Queue Dataset Decode Parse Reader ReadFile",
             "it belongs to the pipeline that read the model's data",
             "make the tensor after it an input with --cut"},
    KnownGap{"Where NonMaxSuppression Unique DynamicPartition",
             "the shape of its result depends on the data",
             "stop before it with --outputs, and do this step in your own code"},
    KnownGap{"PyFunc", "it calls Python code, which is not in the file",
             "export the model with TensorFlow ops in its place, or cut it off with --cut or "
             "--outputs"},
    KnownGap{"TRTEngineOp", "it holds a TensorRT plan, which only TensorRT can read",
             "give the model as it was before TF-TRT converted it"},
    KnownGap{"XlaCallModule", "it holds a compiled StableHLO module",
             "export the model with TensorFlow as Keras's back end, or give the .keras file"},
    KnownGap{"BlockLSTM LSTMBlock GRUBlock", "fused recurrent kernels are not supported",
             "export the model with Keras's layers, or with plain cells"},
    KnownGap{"Assign Apply", "it writes a variable, and cuboid keeps no state in variables",
             "name the outputs of inference with --outputs"},
};

const std::unordered_map<std::string_view, const OpEntry*>& op_table() {
  static const auto table = [] {
    std::unordered_map<std::string_view, const OpEntry*> entries;
    for (const OpList list : {arithmetic_ops(), block_ops(), image_ops(), indexing_ops(),
                              list_ops(), norm_ops(), quantisation_ops(), recurrent_ops(),
                              reduction_ops(), shape_ops(), source_ops(), window_ops()}) {
      for (const OpEntry& entry : list) {
        for (const std::string_view name : words_of(entry.names)) {
          expect(entries.emplace(name, &entry).second, "an op has one entry");
        }
      }
    }
    return entries;
  }();
  return table;
}

}  // namespace

const OpEntry& find_op(const NodeDef& node) {
  if (const auto found = op_table().find(node.op); found != op_table().end()) return *found->second;
  if (is_random(node)) refuse_random();
  for (const KnownGap& gap : kKnownGaps) {
    for (const std::string_view part : words_of(gap.name_parts)) {
      if (node.op.find(part) != std::string_view::npos) refuse(std::string(gap.reason), gap.advice);
    }
  }
  refuse("this op is not supported",
         "export the model without it, or cut it off with --cut or --outputs");
}

std::vector<std::string_view> output_names(const NodeDef& node) {
  if (node.is(kSwitchOps)) return {"output_false", "output_true"};
  if (node.is(kMergeOps)) return {"output", "value_index"};
  const auto found = op_table().find(node.op);
  return words_of(found == op_table().end() ? "" : found->second->outputs);
}

bool is_supported(const NodeDef& node) {
  return op_table().contains(node.op) ||
         std::ranges::any_of(kStructuralOps, [&](std::string_view ops) { return node.is(ops); });
}

std::vector<std::string_view> supported_ops() {
  std::vector<std::string_view> names;
  for (const auto& entry : op_table()) names.push_back(entry.first);
  for (const std::string_view ops : kStructuralOps) {
    for (const std::string_view name : words_of(ops)) names.push_back(name);
  }
  return names;
}

}  // namespace cuboid::importer::tensorflow
