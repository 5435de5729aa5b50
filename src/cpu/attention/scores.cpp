#include "cpu/attention/scores.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "cpu/simd/attention.hpp"
#include "cpu/simd/products.hpp"

namespace cuboid::cpu {
namespace {

// The keys that go through an expression together, so that its registers stay in the L1 cache.
constexpr int64_t kRegisterKeys = 6;
constexpr size_t kMatrices = 3;  // queries, keys and values, which the terms follow

// The one instruction that reads that at `index`.
std::optional<int> only_reader(const Expr& expr, int index) {
  std::optional<int> reader;
  for (int i = index + 1; i < std::ssize(expr.code); ++i) {
    for (const int argument : std::span(expr.code[i].arguments).first(arity(expr.code[i].op))) {
      if (argument == index && std::exchange(reader, i)) return std::nullopt;
    }
  }
  return reader;
}

}  // namespace

Stack::Stack(const Extents& batch, const Extents& extents, Extents strides, int64_t offset)
    : offset_(offset) {
  for (size_t axis = 0; axis < extents.size(); ++axis) strides[axis] *= extents[axis] > 1 ? 1 : 0;
  row_stride = strides.end()[-2];
  column_stride = strides.back();
  items_ = reference::Walk(batch, std::span(strides).first(batch.size()));
}

int64_t Stack::start_of(int64_t item) const {
  reference::Walk walk = items_;
  walk.seek(item);
  return offset_ + walk.offset();
}

Scores::Scores(const Problem& problem, const Extents& batch, int64_t panel_queries)
    : batch_(batch),
      queries_(problem.outputs[0].extents.end()[-2]),
      keys_(problem.inputs[1].extents.end()[-2]),
      lanes_(simd::widths().lanes),
      panel_queries_(panel_queries) {
  for (const Operand& term : std::span(problem.inputs).subspan(kMatrices))
    add_term(term, *problem.weights);
  expect(terms_.size() <= kMostTerms, "the passes give an attention few terms");
  const Operand floats{DType::kF32, {1}};
  auto compiled = compile_map(without_scale_and_bias(problem.as<Attention>().score),
                              std::vector(1 + terms_.size(), floats), floats.extents);
  expect(std::holds_alternative<MapProgram>(compiled), "a score has only floats and bools");
  program_ = std::get<MapProgram>(std::move(compiled));
}

void Scores::add_term(const Operand& given, WeightCache& cache) {
  Term& term = terms_.emplace_back(
      Term{{batch_, given.extents, row_major_strides(given.extents)}, given.type == DType::kBool});
  if (given.constant == nullptr || term.stack.row_stride == 0 || term.stack.column_stride == 0 ||
      queries_ < lanes_)
    return;
  const int64_t items = given.count() / (queries_ * keys_);
  const auto pack = [&](std::byte* bytes) {
    auto* target = reinterpret_cast<float*>(bytes);
    for (int64_t item = 0; item < items; ++item) {
      for (int64_t first = 0; first < queries_; first += panel_queries_) {
        const int64_t count = std::min(panel_queries_, queries_ - first);
        const Tile tile{first, count, round_up(count, lanes_), 0, keys_};
        transpose(term, given.constant->bytes().data(), item * queries_ * keys_, tile, target);
        target += keys_ * tile.width;
      }
    }
  };
  term.tiles = cache.packed(*given.constant, text("scores of {}", panel_queries_),
                            4 * items * round_up(queries_, lanes_) * keys_, pack);
}

Expr Scores::without_scale_and_bias(Expr score) {
  const Instruction product = score.code[0];
  if (product.op != ScalarOp::kOperand || product.integer != 0) return score;
  int taken = 0;
  // The other argument of the one instruction that reads what was taken so far.
  const auto next = [&](ScalarOp op) -> std::optional<std::pair<int, Instruction>> {
    const std::optional<int> reader = only_reader(score, taken);
    if (!reader || score.code[*reader].op != op) return std::nullopt;
    const std::array<int, 3>& arguments = score.code[*reader].arguments;
    return std::pair(*reader, score.code[arguments[arguments[0] == taken ? 1 : 0]]);
  };
  if (const auto scale = next(ScalarOp::kMul);
      scale && scale->second.op == ScalarOp::kConstant && std::abs(scale->second.real) <= 1) {
    scale_ = static_cast<float>(scale->second.real);
    taken = scale->first;
  }
  if (const auto bias = next(ScalarOp::kAdd); bias && bias->second.op == ScalarOp::kOperand &&
                                              terms_[bias->second.integer - 1].tiles.bytes) {
    bias_ = bias->second.integer - 1;
    taken = bias->first;
  }
  score.code[taken] = product;
  return score;
}

// The lanes of the queries that a last panel lacks get zeros.
void Scores::transpose(const Term& term, const void* data, int64_t start, const Tile& tile,
                       float* target) {
  const int64_t step = term.stack.row_stride;
  for (int64_t key = tile.first_key; key < tile.first_key + tile.keys; ++key) {
    const int64_t first = start + (tile.first_query * step) + (key * term.stack.column_stride);
    for (int64_t i = 0; i < tile.queries; ++i) {
      const int64_t at = first + (i * step);
      *target++ = term.is_bool ? static_cast<float>(static_cast<const uint8_t*>(data)[at] != 0)
                               : static_cast<const float*>(data)[at];
    }
    target = std::fill_n(target, tile.width - tile.queries, 0.0F);
  }
}

const float* Scores::elements(size_t term, const Item& item, const Tile& tile, float* spare) const {
  const Term& own = terms_[term];
  if (own.tiles.bytes != nullptr) {
    const int64_t rows = item.starts[term] / (queries_ * keys_) * round_up(queries_, lanes_);
    return own.tiles.floats() + ((rows + tile.first_query) * keys_) + (tile.first_key * tile.width);
  }
  if (own.stack.row_stride != 0) {
    transpose(own, item.data[term], item.starts[term], tile, spare);
    return spare;
  }
  std::array<float, kRegisterKeys> line = {};
  transpose(own, item.data[term], item.starts[term], {0, 1, 1, tile.first_key, tile.keys},
            line.data());
  simd::repeat_as_columns(line.data(), tile.keys, tile.width, spare);
  return spare;
}

// One more than the program's, for the factor.
int64_t Scores::register_floats() const {
  return (program_.register_count + 1) * kRegisterKeys * panel_queries_;
}

void Scores::prepare(float* registers) const {
  const int64_t size = kRegisterKeys * panel_queries_;
  for (const MapProgram::Fill& fill : program_.fills)
    std::fill_n(registers + (fill.result * size), size, fill.value);
}

Scores::Item Scores::item_at(std::span<const void* const> terms, int64_t item) const {
  Item found;
  for (size_t i = 0; i < terms_.size(); ++i) {
    found.data[i] = terms[i];
    found.starts[i] = terms_[i].stack.start_of(item);
  }
  return found;
}

const float* Scores::bias(const Item& item, const Tile& tile) const {
  return bias_ ? elements(*bias_, item, tile, nullptr) : nullptr;
}

void Scores::finish(const Item& item, const Tile& tile, float* scores, float* registers) const {
  if (program_.steps.empty() && program_.loads.size() == 1 && program_.loads[0].operand == 0)
    return;
  const auto storage = [&](int index) {
    return registers + (index * kRegisterKeys * panel_queries_);
  };
  const auto is_by_query = [&](const MapProgram::Load& load) {
    return load.operand > 0 && terms_[load.operand - 1].stack.column_stride == 0;
  };
  std::array<const float*, MapProgram::kMaxRegisters> values;
  for (int i = 0; i < program_.register_count; ++i) values[i] = storage(i);
  for (const MapProgram::Load& load : program_.loads) {
    if (!is_by_query(load)) continue;
    float* const line = storage(load.result);
    transpose(terms_[load.operand - 1], item.data[load.operand - 1], item.starts[load.operand - 1],
              {tile.first_query, tile.queries, tile.width, 0, 1}, line);
    simd::repeat_as_rows(line, kRegisterKeys, tile.width, line);
  }
  for (Tile part = tile; part.first_key < tile.first_key + tile.keys; part.first_key += part.keys) {
    part.keys = std::min(kRegisterKeys, tile.first_key + tile.keys - part.first_key);
    const int64_t count = part.keys * part.width;
    for (const MapProgram::Load& load : program_.loads) {
      if (is_by_query(load)) continue;
      values[load.result] =
          load.operand == 0 ? scores : elements(load.operand - 1, item, part, storage(load.result));
    }
    for (const MapProgram::Step& step : program_.steps) {
      step.run(values[step.arguments[0]], values[step.arguments[1]], values[step.arguments[2]],
               &step == &program_.steps.back() ? scores : storage(step.result), count);
    }
    if (program_.steps.empty()) std::copy_n(values[program_.result], count, scores);
    scores += count;
  }
}

void Scores::weigh(const Item& item, const Tile& tile, float* weights, float* registers) const {
  float* const spare = registers + (program_.register_count * kRegisterKeys * panel_queries_);
  for (Tile part = tile; part.first_key < tile.first_key + tile.keys; part.first_key += part.keys) {
    part.keys = std::min(kRegisterKeys, tile.first_key + tile.keys - part.first_key);
    const float* factors = elements(terms_.size() - 1, item, part, spare);
    simd::apply(simd::VectorOp::kMul, weights, factors, factors, weights, part.keys * part.width);
    weights += part.keys * part.width;
  }
}

}  // namespace cuboid::cpu
