// A Map from 8-bit levels to levels, whose other operands go by channel. However long it is, it has
// only 256 results for each channel, so those are computed first.
#include <algorithm>

#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/map_program.hpp"
#include "cpu/parallel.hpp"

namespace cuboid::cpu {
namespace {

constexpr int64_t kLevels = 256;
constexpr int64_t kLeastRows = 2 * kLevels;  // for each table
// Their tables stay in the L1 cache together.
constexpr int64_t kBlockChannels = 64;

bool is_8_bits(DType type) { return type == DType::kU8 || type == DType::kI8; }

struct TableShape {
  int levels = 0;  // the operand
  int64_t items = 1;
  int64_t rows = 0;
  int64_t channels = 1;
};

class LevelTablesKernel final : public Kernel {
 public:
  LevelTablesKernel(const Problem& problem, const TableShape& shape, MapProgram program)
      : shape_(shape),
        program_(std::move(program)),
        threads_(problem.threads),
        all_levels_(shape.channels * kLevels),
        reads_(problem.inputs.size()) {
    for (size_t i = 0; i < all_levels_.size(); ++i) all_levels_[i] = static_cast<uint8_t>(i);
    for (const Operand& input : problem.inputs)
      item_bytes_.push_back(input.extents[0] > 1 ? input.bytes() / shape.items : 0);
    traits_.scratch_bytes = shape.channels * kLevels;
    traits_.overwritable = {shape.levels};
  }

  void run(const Arguments& arguments) override {
    auto* tables = reinterpret_cast<uint8_t*>(arguments.scratch);
    const int64_t channels = shape_.channels;
    for (int64_t item = 0; item < shape_.items; ++item) {
      for (size_t i = 0; i < reads_.size(); ++i)
        reads_[i] = static_cast<const std::byte*>(arguments.reads[i]) + (item * item_bytes_[i]);
      const auto* levels =
          static_cast<const uint8_t*>(std::exchange(reads_[shape_.levels], all_levels_.data()));
      auto* results = static_cast<uint8_t*>(arguments.outputs[0]) + (item * shape_.rows * channels);
      parallel_for(threads_, channels * kLevels, kChunkElements,
                   [&](int64_t begin, int64_t end, int) {
                     program_.run(reads_[0], std::span(reads_).subspan(1), tables, begin, end);
                   });
      parallel_for(threads_, shape_.rows, 2 * units_per_chunk(channels),
                   [&](int64_t begin, int64_t end, int) {
                     look_up(tables, levels + (begin * channels), results + (begin * channels),
                             end - begin);
                   });
    }
  }

 private:
  void look_up(const uint8_t* tables, const uint8_t* levels, uint8_t* results, int64_t rows) const {
    const int64_t channels = shape_.channels;
    if (channels == 1) return simd::look_up(tables, levels, results, rows);
    constexpr int64_t kRun = 8;
    for (int64_t first = 0; first < channels; first += kBlockChannels) {
      const int64_t width = std::min(kBlockChannels, channels - first);
      for (int64_t row = 0; row < rows; ++row) {
        const uint8_t* table = tables + (first * kLevels);
        int64_t at = (row * channels) + first;
        const int64_t end = at + width;
        for (; at + kRun <= end; at += kRun, table += kRun * kLevels) {
#pragma GCC unroll 8
          for (int64_t i = 0; i < kRun; ++i)
            results[at + i] = table[(i * kLevels) + levels[at + i]];
        }
        for (; at < end; ++at, table += kLevels) results[at] = table[levels[at]];
      }
    }
  }

  TableShape shape_;
  MapProgram program_;  // on [channels, kLevels]
  int threads_;
  std::vector<uint8_t> all_levels_;
  std::vector<int64_t> item_bytes_;
  std::vector<const void*> reads_;
};

std::optional<TableShape> table_shape(const Problem& problem) {
  const Operand& output = problem.outputs[0];
  const auto levels = std::ranges::find(problem.inputs, output.extents, &Operand::extents);
  if (!is_8_bits(output.type) || output.count() < kLeastRows || levels == problem.inputs.end() ||
      !is_8_bits(levels->type))
    return std::nullopt;
  TableShape shape{.levels = static_cast<int>(levels - problem.inputs.begin())};
  for (const Operand& input : problem.inputs) {
    if (&input == &*levels) continue;
    const Extents& own = input.extents;
    if (own.size() < 2 || input.count() != own.front() * own.back()) return std::nullopt;
    shape.items = std::max(shape.items, own.front());
    shape.channels = std::max(shape.channels, own.back());
  }
  shape.rows = output.count() / (shape.items * shape.channels);
  return shape.rows >= kLeastRows ? std::optional(shape) : std::nullopt;
}

}  // namespace

Offer make_level_tables(const Problem& problem) {
  const std::optional<TableShape> shape = table_shape(problem);
  if (!shape) return Declined{};
  const Extents extents = {shape->channels, kLevels};
  std::vector<Operand> operands = problem.inputs;
  for (Operand& operand : operands) operand.extents = {operand.extents.back(), 1};
  operands[shape->levels].extents = extents;
  auto compiled = compile_map(problem.as<Map>().expr, operands, extents);
  auto* program = std::get_if<MapProgram>(&compiled);
  if (program == nullptr) return Declined{};
  return std::make_unique<LevelTablesKernel>(problem, *shape, std::move(*program));
}

}  // namespace cuboid::cpu
