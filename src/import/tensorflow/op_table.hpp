#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "import/tensorflow/call.hpp"

namespace cuboid::importer::tensorflow {

// The ops that shape the graph, which the importer follows itself.
constexpr std::string_view kIdentityOps =
    "Identity CheckNumerics CheckNumericsV2 DebugIdentity DeepCopy EnsureShape GuaranteeConst "
    "PreventGradient Print ReadVariableOp RefIdentity Snapshot StopGradient";
constexpr std::string_view kCallOps = "PartitionedCall StatefulPartitionedCall";
constexpr std::string_view kIfOps = "If StatelessIf";
constexpr std::string_view kCaseOps = "Case StatelessCase";
constexpr std::string_view kSwitchOps = "Switch RefSwitch";
constexpr std::string_view kMergeOps = "Merge RefMerge";
constexpr std::string_view kWhileOps = "While StatelessWhile";
constexpr std::string_view kEnterOps = "Enter RefEnter";
constexpr std::string_view kExitOps = "Exit RefExit";
constexpr std::string_view kPlaceholderOps = "Placeholder PlaceholderV2 PlaceholderWithDefault";
constexpr std::string_view kVariableOps = "VarHandleOp Variable VariableV2";

struct OpEntry {
  std::string_view names;  // separated by spaces, as are the outputs
  void (*import)(Call&);
  std::string_view outputs;  // of an op with several kinds of output; functions refer to them so
};

using OpList = std::span<const OpEntry>;

// One list for each ops_*.cpp.
OpList arithmetic_ops();
OpList block_ops();
OpList image_ops();
OpList indexing_ops();
OpList list_ops();
OpList norm_ops();
OpList quantisation_ops();
OpList recurrent_ops();
OpList reduction_ops();
OpList shape_ops();
OpList source_ops();
OpList window_ops();

// Refuses an op that has no entry.
const OpEntry& find_op(const NodeDef& node);
std::vector<std::string_view> output_names(const NodeDef& node);  // empty for one kind of output

bool is_supported(const NodeDef& node);
std::vector<std::string_view> supported_ops();

}  // namespace cuboid::importer::tensorflow
