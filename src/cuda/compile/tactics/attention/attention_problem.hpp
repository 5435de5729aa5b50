#pragma once

#include <vector>

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

struct AttentionProblem {
  const Attention& op;
  std::vector<View> inputs;
  std::vector<const Tensor*> constants;  // for each input, or null
  Arithmetic arithmetic;
  Output output;
  bool has_softmax = true;  // if not, the scores are the weights, and the rows may have any shape

  Shape batch() const;
  Dim queries() const { return inputs[0].shape.end()[-2]; }
  int64_t channels() const { return output.target.channels().value(); }
  Dim keys() const { return inputs[1].shape.end()[-2]; }
  Shape scores() const;
};

// The problem at the size to choose for.
struct AttentionSize {
  int64_t items = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t channels = 0;
  int64_t unit_lanes = 0;
  bool has_softmax = true;
  int64_t score_instructions = 0;
  int64_t term_bytes = 0;  // that a thread holds for one key of its two rows

  int64_t steps() const { return (depth + (2 * unit_lanes) - 1) / (2 * unit_lanes); }
  // Of a thread: its scores, weights, terms and outputs.
  int64_t slice_registers(int64_t stage_keys, int64_t chunk) const {
    return (stage_keys / 2) + (2 * stage_keys / unit_lanes) + (stage_keys * term_bytes / 16) +
           (chunk / 2);
  }
};

// The inputs as tensor cores read them, and the launches that copy those which lie otherwise.
struct AttentionOperands {
  AttentionSize size;
  std::vector<View> views;
  Kernels copies;
  double copies_us = 0;
  int64_t term_width = 2;

  AttentionOperands(const Setting& setting, const AttentionProblem& problem);
};

// Defines q(), q_offset(item), q_pitch() and q_step(), and the same for k and v.
void define_pointers(KernelSource& source, const AttentionProblem& problem,
                     const std::vector<View>& views);
// Defines the extents, and the functions of a score and of its weight.
void define_scores(KernelSource& source, const AttentionProblem& problem,
                   const std::vector<View>& views, int64_t chunk, int64_t term_width);
// Defines those, and the rest of what running_softmax.cuh lists.
void define_softmax(KernelSource& source, const AttentionProblem& problem,
                    const AttentionOperands& operands, int64_t stage_keys, int64_t chunk);

Tactic attention_portable_tactic(const Setting& setting, const AttentionProblem& problem);
// Each offers tactics, or says why it has none.
Tactics attention_mma_tactics(const Setting& setting, const AttentionProblem& problem,
                              const AttentionOperands& operands);
Tactics attention_wgmma_tactics(const Setting& setting, const AttentionProblem& problem,
                                const AttentionOperands& operands);
// Those of both.
Tactics tensor_core_tactics(const Setting& setting, const AttentionProblem& problem);

}  // namespace cuboid::cuda
