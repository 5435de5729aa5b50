#include "cuda/compile/tactics/attention/attention_problem.hpp"

#include <cmath>
#include <numbers>
#include <utility>

#include "base/checked.hpp"
#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {
namespace {

constexpr size_t kMatrices = 3;  // queries, keys and values, which the terms follow
constexpr int64_t kDealtWidth = 8, kDealtKeys = 4 * kDealtWidth;
// No more than the rounding of a 16-bit query and key moves a score.
constexpr double kMostBiasError = 0x1p-9;

bool suits_float16(const Tensor& term, double most_error) {
  Tensor rounded(DType::kF16, {});
  for (int64_t i = 0; i < term.count(); ++i) {
    const double value = term.real(i);
    rounded.set_real(0, value);
    if (rounded.real(0) != value && !(std::abs(rounded.real(0) - value) <= most_error))
      return false;
  }
  return true;
}

// Whether a comparison or a cast depends on an operand, so that rounding it could change a choice.
bool decides(const Expr& expr, size_t operand) {
  std::vector<bool> depends;
  for (const Instruction& step : expr.code) {
    depends.push_back(step.op == ScalarOp::kOperand
                          ? std::cmp_equal(step.integer, operand)
                          : std::ranges::any_of(std::span(step.arguments).first(arity(step.op)),
                                                [&](int at) { return depends[at]; }));
    if (depends.back() && step.type != DType::kF32) return true;
  }
  return false;
}

// Of each 32 keys, the 8 whose scores one thread holds become neighbours.
View dealt_term(const Setting& setting, const Tensor& term, DType type) {
  const int64_t keys = term.extents().back();
  Extents padded = term.extents();
  padded.back() = round_up(keys, kDealtKeys);
  View view = setting.workspace.lazy_constant(type, padded, [=] {
    Tensor rows(type, padded);
    for (int64_t i = 0; i < term.count(); ++i) {
      const int64_t key = i % keys;
      const int64_t place = (key / kDealtKeys * kDealtKeys) + (key % 8 / 2 * kDealtWidth) +
                            (key % kDealtKeys / 8 * 2) + (key % 2);
      rows.set_real((i / keys * padded.back()) + place, term.real(i));
    }
    return rows.bytes();
  });
  view.shape.back() = keys;
  view.padding = padded.back() - keys;
  return view;
}

bool has_zero_stride(const View& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1 && view.strides_elems[axis] == 0) return true;
  }
  return false;
}

// The positive number by which the score multiplies a query times a key, if it does nothing else.
std::optional<double> plain_scale(const AttentionProblem& problem) {
  const std::vector<Instruction>& code = problem.op.score.code;
  if (!problem.has_softmax) return std::nullopt;
  if (code[0].op != ScalarOp::kOperand || code[0].integer != 0) return std::nullopt;
  if (code.size() == 1) return 1;
  const bool scales = code.size() == 3 && code[1].op == ScalarOp::kConstant &&
                      code[1].real > 1e-12 && code[1].real < 1e12 && code[2].op == ScalarOp::kMul &&
                      code[2].arguments[0] != code[2].arguments[1];
  return scales ? std::optional(code[1].real) : std::nullopt;
}

}  // namespace

Shape AttentionProblem::batch() const {
  const Shape& shape = output.target.shape;
  return {shape.begin(), shape.begin() + inputs[0].rank() - 2};
}

Shape AttentionProblem::scores() const {
  Shape shape = batch();
  shape.insert(shape.end(), {queries(), keys()});
  return shape;
}

AttentionOperands::AttentionOperands(const Setting& setting, const AttentionProblem& problem)
    : size{.items = setting.typical(element_count(problem.batch())),
           .queries = setting.typical(problem.queries()),
           .keys = setting.typical(problem.keys()),
           .depth = problem.inputs[0].channels().value(),
           .channels = problem.channels(),
           .unit_lanes = 16 / size_bytes(problem.arithmetic.operands),
           .has_softmax = problem.has_softmax},
      views(problem.inputs) {
  const DType type = problem.arithmetic.operands;
  const auto copy = [&](size_t i, DType stored) {
    views[i] = setting.workspace.padded(stored, views[i].shape, size.unit_lanes);
    copies.push_back(copy_kernel(problem.inputs[i], views[i]));
    copies_us += setting.device.rates.launch_us + (2 * setting.memory_us(views[i]));
  };
  for (size_t i = 0; i < kMatrices; ++i) {
    if (views[i].type != type || !has_whole_vectors(views[i], size.unit_lanes)) copy(i, type);
  }
  std::vector<size_t> of_keys;
  for (size_t i = kMatrices; i < views.size(); ++i) {
    if (views[i].channels() != 1) of_keys.push_back(i);
  }
  const bool deals = !of_keys.empty() && std::ranges::all_of(of_keys, [&](size_t i) {
    return problem.constants[i] != nullptr;
  });
  if (deals) term_width = kDealtWidth;
  for (const size_t i : of_keys) {
    const bool is_matrix = views[i].shape.end()[-2] != 1;
    if (deals) {
      const Tensor term = problem.constants[i]->reshaped(evaluate(views[i].shape, {}));
      const bool may_round = is_matrix && is_half(type) && !problem.op.has_factor &&
                             !decides(problem.op.score, i - kMatrices + 1);
      const bool is_narrow =
          term.type() == DType::kF32 && suits_float16(term, may_round ? kMostBiasError : 0);
      views[i] = dealt_term(setting, term, is_narrow ? DType::kF16 : term.type());
    } else if (views[i].channel_stride() != 1 && !has_zero_stride(views[i])) {
      copy(i, views[i].type);  // each score would fetch a sector of its own
    }
    const int64_t rows = is_matrix ? 2 : 1;
    size.term_bytes += rows * (is_half(views[i].type) ? 2 : 4);
  }
  if (plain_scale(problem)) return;
  size.score_instructions = std::ranges::count_if(
      problem.op.score.code, [](const auto& step) { return step.op != ScalarOp::kConstant; });
}

void define_pointers(KernelSource& source, const AttentionProblem& problem,
                     const std::vector<View>& views) {
  const Shape batch = problem.batch();
  for (size_t i = 0; i < kMatrices; ++i) {
    const std::string name(1, "qkv"[i]);
    Shape shape = views[i].shape;
    std::ranges::copy(batch, shape.begin());
    source.input(name, views[i]);
    source.offsets(name + "_offset", batch, broadcast(views[i], shape).strides_elems);
    source.size(name + "_pitch", views[i].strides_elems.end()[-2]);
    source.size(name + "_step", views[i].channel_stride());
  }
}

void define_scores(KernelSource& source, const AttentionProblem& problem,
                   const std::vector<View>& views, int64_t chunk, int64_t term_width) {
  const std::optional<double> scale = plain_scale(problem);
  Fused score;
  if (!scale) score = {problem.op.score, {views.begin() + kMatrices, views.end()}};
  Fused factor;
  if (problem.op.has_factor) {
    const int weight = factor.expr.operand(0, DType::kF32);
    factor.expr.apply(ScalarOp::kMul, weight, factor.expr.operand(1, DType::kF32));
    factor.operands = {views.back()};
  }
  source.constant("kDepth", problem.inputs[0].channels().value());
  source.constant("kChannels", problem.channels());
  source.constant("kChunk", chunk);
  source.real("kLog2Scale", scale.value_or(1) * std::numbers::log2e);
  source.flag("kHasFactor", problem.op.has_factor);
  source.flag("kZeroesNan", problem.op.zeroes_nan);
  source.extent("queries", problem.queries());
  source.extent("keys", problem.keys());
  define_values(source, "score", score, problem.scores(), term_width,
                !problem.has_softmax && is_half(problem.arithmetic.operands));
  define_values(source, "factor", factor, problem.scores(), term_width, false);
}

void define_softmax(KernelSource& source, const AttentionProblem& problem,
                    const AttentionOperands& operands, int64_t stage_keys, int64_t chunk) {
  const Dim keys = problem.keys();
  define_scores(source, problem, operands.views, chunk, operands.term_width);
  source.type("X", problem.arithmetic.operands);
  source.flag("kHasSoftmax", problem.has_softmax);
  source.constant("kKeys", stage_keys);
  source.constant("kLastKeys",
                  keys.is_constant() ? ((keys.value() - 1) % stage_keys) + 1 : stage_keys);
  source.constant("kTermWidth", operands.term_width);
}

Tactics tensor_core_tactics(const Setting& setting, const AttentionProblem& problem) {
  const AttentionOperands operands(setting, problem);
  Tactics all = attention_mma_tactics(setting, problem, operands);
  const Tactics more = attention_wgmma_tactics(setting, problem, operands);
  all.offered.insert(all.offered.end(), more.offered.begin(), more.offered.end());
  all.declined.insert(all.declined.end(), more.declined.begin(), more.declined.end());
  return all;
}

}  // namespace cuboid::cuda
