#include "passes/pipeline.hpp"

#include "base/error.hpp"
#include "ir/op_traits.hpp"
#include "passes/histories.hpp"
#include "passes/modulation.hpp"
#include "passes/rules.hpp"
#include "passes/splits.hpp"

namespace cuboid::passes {
namespace {

// Back ends rely on the required passes, so the rewrite limit does not stop those.
enum class Need : uint8_t { kOptional, kRequired };

struct Pass {
  std::string_view name;
  Rule rule;
  Need need = Need::kOptional;
};

Rule decompose_all_but(OpFilter keeps) {
  return [keeps = std::move(keeps)](Rewriter& edit, const Node& node) {
    if (keeps(node.op)) return Replacement{};
    return edit.add_several(
        [&](Graph& graph) { return try_decompose(graph, node.op, node.inputs, node.origin); });
  };
}

bool has_kernels(const Op& op) {
  return std::holds_alternative<Attention>(op) || std::holds_alternative<RowNorm>(op);
}

// A norm stays whole until it has taken in the scales around it.
bool is_norm(const Op& op) { return std::holds_alternative<Norm>(op); }

std::vector<Pass> pipeline(const PipelineOptions& options, const Optimiser& for_bodies) {
  return {
      {"keep_integer_convolutions", keep_integer_convolutions(options.fewest_integer_channels)},

      // Fewer ops and types, and one spelling for what has several.
      {"decompose", decompose_all_but(is_norm), Need::kRequired},
      {"widen_halves", widen_halves(), Need::kRequired},
      {"broadcast_in_maps", broadcast_in_maps},
      {"simplify_movement", simplify_movement},
      {"fold_constants", fold_constants(), Need::kRequired},
      {"simplify_scans", simplify_scans},
      {"hoist_projections", hoist_projections},
      {"simplify_scans", simplify_scans},
      {"simplify_maps", simplify_maps},
      {"share_repeats", share_repeats()},
      {"recognise_spelled_norms", recognise_spelled_norms},
      {"rejoin_splits", rejoin_splits},
      {"recognise_group_norms", recognise_group_norms},
      {"matmul_to_conv", matmul_to_conv, Need::kRequired},
      {"recognise_attention", recognise_attention},
      {"recognise_rotations", recognise_rotations},
      {"share_repeats", share_repeats()},
      {"simplify_movement", simplify_movement},
      {"fold_constants", fold_constants()},

      // Channels last.
      {"sink_transposes", sink_transposes()},
      {"whole_pool_to_reduce", whole_pool_to_reduce},
      {"permute_weights_after_flatten", permute_weights_after_flatten},
      {"reshape_unit_transposes", reshape_unit_transposes},
      {"share_repeats", share_repeats()},

      // Work that a neighbour's attributes or constants can do.
      {"fold_pads", fold_pads},
      {"gather_moved_rows", gather_moved_rows()},
      {"recognise_row_norms", recognise_row_norms},
      {"simplify_maps", simplify_maps},
      {"move_maps_before_reshapes", move_maps_before_reshapes},
      {"fold_scales_into_weights", fold_scales_into_weights()},
      {"compose_norm_affines", compose_norm_affines},
      {"split_affine_norms", split_affine_norms},
      {"split_norms", decompose_all_but(has_kernels), Need::kRequired},

      // Fusion. A diamond such as x * sigmoid(x) can pass a Reshape only once it is one Map.
      {"fuse_maps", fuse_maps},
      {"move_maps_before_reshapes", move_maps_before_reshapes},
      {"fuse_maps", fuse_maps},
      {"fold_constants", fold_constants(), Need::kRequired},
      {"matmul_to_conv", matmul_to_conv, Need::kRequired},
      {"broadcast_modulations", broadcast_modulations},
      {"fuse_epilogues", fuse_epilogues(options.fewest_integer_channels.has_value())},
      {"join_projections", join_projections()},

      {"optimise_bodies", optimise_bodies(for_bodies), Need::kRequired},
  };
}

Graph run_pipeline(const Graph& graph, const PipelineOptions& options, int64_t& allowance) {
  const Optimiser for_bodies = [&](const Graph& body) { return run_pipeline(body, {}, allowance); };
  int64_t unlimited = INT64_MAX;
  Graph current = without_dead_nodes(graph);
  for (const Pass& pass : pipeline(options, for_bodies)) {
    try {
      current = rewrite(current, pass.rule, pass.need == Need::kRequired ? unlimited : allowance);
    } catch (const Error& error) {
      fail(error.kind(), "{} (in the pass {})", error.what(), pass.name);
    }
    if (options.after_pass) options.after_pass(pass.name, current);
  }
  return current;
}

}  // namespace

Graph optimise(const Graph& graph, const PipelineOptions& options) {
  int64_t allowance = options.rewrite_limit.value_or(INT64_MAX);
  if (graph.signature().state_count == 0) return run_pipeline(graph, options, allowance);
  return run_pipeline(with_histories_in_place(graph), options, allowance);
}

Graph tidy(const Graph& graph, const OpFilter& keeps) {
  // Quantised weights stay so, for a runtime that computes in their type.
  const auto fold = [] {
    return [rule = fold_constants()](Rewriter& edit, const Node& node) {
      return node.as<Quantize>() != nullptr || node.as<Dequantize>() != nullptr ? Replacement{}
                                                                                : rule(edit, node);
    };
  };
  const std::vector<Rule> rules = {
      decompose_all_but(keeps),
      widen_halves(),
      broadcast_in_maps,
      simplify_movement,
      fold(),
      simplify_scans,
      simplify_maps,
      share_repeats(),
      recognise_spelled_norms,
      recognise_group_norms,
      sink_transposes(),
      share_repeats(),
      fold_pads,
      fold_scales_into_weights(),
      fuse_maps,
      fold(),
      optimise_bodies([&](const Graph& body) { return tidy(body, keeps); })};
  int64_t unlimited = INT64_MAX;
  Graph current = without_dead_nodes(graph);
  for (const Rule& rule : rules) current = rewrite(current, rule, unlimited);
  return current;
}

}  // namespace cuboid::passes
