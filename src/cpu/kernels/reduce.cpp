#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/checked.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/kernels/moments.hpp"
#include "cpu/parallel.hpp"
#include "cpu/simd/reductions.hpp"
#include "reference/elements.hpp"
#include "reference/strided.hpp"

// A reduction has two stages. The first sums short pieces of the longest run of reduced axes, in
// float and with vectors; the second joins the pieces and any other reduced axes, in double.
namespace cuboid::cpu {
namespace {

using simd::Fold;

constexpr int64_t kMaxColumns = 1024;  // summed at once
constexpr int64_t kPieceRows = 128;    // few enough for float sums, and for a piece to stay cached
constexpr int64_t kPieceLineFloats = 4096;

// `length` positions of the reduced run, each with `width` neighbouring floats, `stride` apart.
struct Piece {
  const float* data = nullptr;
  int64_t length = 0;
  int64_t width = 0;
  int64_t stride = 0;

  // Narrow rows are taken several at a time, so that vectors are full. Column c of the wider rows
  // belongs to column c % width.
  int64_t columns() const {
    constexpr int64_t kWideEnough = 64;
    if (width != stride || width >= kWideEnough) return width;
    return width * std::min(length, std::lcm(width, int64_t{16}) / width);
  }

  template <typename Visit>
  void for_each_rows(const Visit& visit) const {
    const int64_t joined = columns() / width;
    visit(simd::Rows{data, length / joined, columns(), stride * joined});
    const int64_t rest = length % joined;
    if (rest > 0) visit(simd::Rows{data + ((length - rest) * stride), 1, rest * width, 0});
  }
};

using Columns = std::array<float, kMaxColumns>;

double combined(Fold fold, double a, double b) {
  if (fold == Fold::kSum) return a + b;
  return fold == Fold::kMax ? reference::max_of(a, b) : reference::min_of(a, b);
}

float identity_of(Fold fold) {
  if (fold == Fold::kSum) return 0;
  return fold == Fold::kMax ? -HUGE_VALF : HUGE_VALF;
}

// Leaves one total for each of the piece's `width` columns.
void fold_piece(Fold fold, const Piece& piece, float* totals) {
  if (piece.stride == 1) {
    totals[0] = simd::fold_line(fold, piece.data, piece.length);
    return;
  }
  Columns wide;
  const int64_t columns = piece.columns();
  std::fill_n(wide.begin(), columns, identity_of(fold));
  piece.for_each_rows([&](const simd::Rows& rows) { simd::fold_columns(fold, rows, wide.data()); });
  std::copy_n(wide.begin(), piece.width, totals);
  simd::fold_columns(
      fold, {wide.data() + piece.width, (columns / piece.width) - 1, piece.width, piece.width},
      totals);
}

// Two passes: the second measures from the rough mean that the first found.
void measure_piece(const Piece& piece, Moments* moments) {
  const auto length = static_cast<float>(piece.length);
  Columns centres;
  fold_piece(Fold::kSum, piece, centres.data());
  for (int64_t c = 0; c < piece.width; ++c) centres[c] /= length;
  if (piece.stride == 1) {
    const simd::Deviations line = simd::fold_line_deviations(piece.data, piece.length, centres[0]);
    moments[0] = Moments::around(centres[0], length, line.sum, line.squares);
    return;
  }
  const int64_t columns = piece.columns();
  for (int64_t c = piece.width; c < columns; ++c) centres[c] = centres[c - piece.width];
  Columns sums;
  Columns squares;
  std::fill_n(sums.begin(), columns, 0.0F);
  std::fill_n(squares.begin(), columns, 0.0F);
  piece.for_each_rows([&](const simd::Rows& rows) {
    simd::fold_column_deviations(rows, centres.data(), sums.data(), squares.data());
  });
  for (int64_t c = 0; c < piece.width; ++c) {
    double sum = 0;
    double square = 0;
    for (int64_t same = c; same < columns; same += piece.width) {
      sum += sums[same];
      square += squares[same];
    }
    moments[c] = Moments::around(centres[c], length, sum, square);
  }
}

// The partial results are shaped as the input, with the run's axes replaced by one of pieces.
class Stages {
 public:
  Stages(const Extents& extents, const std::vector<bool>& is_reduced, int threads)
      : threads_(threads) {
    const auto [first, end] = longest_run(extents, is_reduced);
    outer_ = element_count(std::span(extents).first(first));
    length_ = element_count(std::span(extents).subspan(first, end - first));
    inner_ = element_count(std::span(extents).subspan(end));
    const Piece whole{.length = length_, .width = std::min(inner_, kMaxColumns), .stride = inner_};
    piece_length_ = inner_ == 1 ? kPieceLineFloats : kPieceRows * (whole.columns() / whole.width);
    pieces_ = ceil_div(length_, piece_length_);

    Extents partial(extents.begin(), extents.begin() + first);
    partial.push_back(pieces_);
    partial.insert(partial.end(), extents.begin() + end, extents.end());
    Extents kept = partial;
    Extents members = partial;
    for (int64_t i = 0; i < std::ssize(partial); ++i) {
      const bool is_member = i == first || is_reduced[i < first ? i : i - first + end - 1];
      (is_member ? kept : members)[i] = 1;
    }
    const Extents strides = row_major_strides(partial);
    results_ = reference::Walk(kept, strides);
    members_ = reference::Walk(members, strides);
    result_count_ = element_count(kept);
    member_count_ = element_count(members);
  }

  int64_t partial_count() const { return outer_ * pieces_ * inner_; }
  int64_t result_count() const { return result_count_; }

  // Returns the scratch that it needs for that, in which each thread has a piece as floats.
  int64_t read_levels(simd::Dequantiser levels) {
    levels_ = levels;
    return int64_t{sizeof(float)} * threads_ * piece_floats();
  }

  // Calls summarise(piece, index of its first partial result).
  template <typename Summarise>
  void for_each_piece(const void* x, std::byte* scratch, const Summarise& summarise) const {
    const int64_t strips = ceil_div(inner_, kMaxColumns);
    parallel_for(threads_, outer_ * pieces_ * strips, units_per_chunk(piece_floats()),
                 [&](int64_t unit, int64_t end, int thread) {
                   for (; unit < end; ++unit) {
                     const int64_t row = unit / strips;
                     const int64_t column = unit % strips * kMaxColumns;
                     const int64_t position = row % pieces_ * piece_length_;
                     const int64_t first =
                         (((row / pieces_ * length_) + position) * inner_) + column;
                     Piece piece{nullptr, std::min(piece_length_, length_ - position),
                                 std::min(kMaxColumns, inner_ - column), inner_};
                     if (levels_) {
                       dequantise(static_cast<const uint8_t*>(x) + first, piece,
                                  reinterpret_cast<float*>(scratch) + (thread * piece_floats()));
                     } else {
                       piece.data = static_cast<const float*>(x) + first;
                     }
                     summarise(piece, (row * inner_) + column);
                   }
                 });
  }

  // Calls finish(result, total), where add(total, index) has seen each of its partial results.
  template <typename Total, typename Add, typename Finish>
  void for_each_result(Total start, const Add& add, const Finish& finish) const {
    parallel_for(threads_, result_count_, units_per_chunk(4 * member_count_),
                 [&](int64_t result, int64_t end, int) {
                   reference::Walk first = results_;
                   reference::Walk member = members_;  // comes back to its start after the last
                   for (first.seek(result); result < end; ++result, first.advance()) {
                     Total total = start;
                     for (int64_t i = 0; i < member_count_; ++i, member.advance()) {
                       add(total, first.offset() + member.offset());
                     }
                     finish(result, total);
                   }
                 });
  }

 private:
  int64_t piece_floats() const {
    return round_up(std::min(length_, piece_length_) * std::min(inner_, kMaxColumns),
                    kCacheLineBytes / 4);
  }

  void dequantise(const uint8_t* levels, Piece& piece, float* target) const {
    const int64_t joined = piece.width == piece.stride ? piece.length : 1;
    for (int64_t i = 0; i < piece.length; i += joined)
      simd::dequantise(*levels_, levels + (i * piece.stride), target + (i * piece.width),
                       joined * piece.width);
    piece.data = target;
    piece.stride = piece.width;
  }

  static std::pair<int64_t, int64_t> longest_run(const Extents& extents,
                                                 const std::vector<bool>& is_reduced) {
    std::pair<int64_t, int64_t> best = {0, 0};
    int64_t best_length = 1;
    int64_t first = 0;
    int64_t length = 1;
    for (int64_t axis = 0; axis < std::ssize(extents); ++axis) {
      if (!is_reduced[axis] && extents[axis] != 1) {
        first = axis + 1;
        length = 1;
      } else if (length *= extents[axis]; length > best_length) {
        best = {first, axis + 1};
        best_length = length;
      }
    }
    return best;
  }

  int threads_;
  std::optional<simd::Dequantiser> levels_;
  int64_t outer_ = 1;
  int64_t length_ = 1;
  int64_t inner_ = 1;
  int64_t piece_length_ = 1;
  int64_t pieces_ = 1;
  reference::Walk results_;
  reference::Walk members_;
  int64_t result_count_ = 1;
  int64_t member_count_ = 1;
};

std::vector<bool> marks_of(const std::vector<int>& axes, size_t rank) {
  std::vector<bool> marks(rank);
  for (const int axis : axes) marks[axis] = true;
  return marks;
}

class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const Problem& problem, const Reduce& op, std::optional<simd::Dequantiser> levels)
      : stages_(problem.inputs[0].extents, marks_of(op.axes, problem.inputs[0].extents.size()),
                problem.threads) {
    if (op.kind == Reduce::Kind::kMax) fold_ = Fold::kMax;
    if (op.kind == Reduce::Kind::kMin) fold_ = Fold::kMin;
    if (op.kind == Reduce::Kind::kMean)
      divisor_ = problem.inputs[0].count() / stages_.result_count();
    if (levels) partials_offset_bytes_ = stages_.read_levels(*levels);
    traits_.scratch_bytes =
        partials_offset_bytes_ + (stages_.partial_count() * int64_t{sizeof(float)});
  }

  void run(const Arguments& arguments) override {
    auto* partials = reinterpret_cast<float*>(arguments.scratch + partials_offset_bytes_);
    stages_.for_each_piece(
        arguments.reads[0], arguments.scratch,
        [&](const Piece& piece, int64_t index) { fold_piece(fold_, piece, partials + index); });
    stages_.for_each_result(
        double{identity_of(fold_)},
        [&](double& total, int64_t index) { total = combined(fold_, total, partials[index]); },
        [&](int64_t result, double total) {
          arguments.output_floats()[result] =
              static_cast<float>(total / static_cast<double>(divisor_));
        });
  }

 private:
  Stages stages_;
  int64_t partials_offset_bytes_ = 0;
  Fold fold_ = Fold::kSum;
  int64_t divisor_ = 1;
};

// The channel axis is split into groups and their members, and the members are reduced.
Stages norm_stages(const Problem& problem, const Norm& norm) {
  Extents extents = problem.inputs[0].extents;
  std::vector<bool> is_reduced = marks_of(norm.axes, extents.size());
  if (const std::optional<int> axis = norm.channel_axis) {
    extents[*axis] /= norm.group_size;
    extents.insert(extents.begin() + *axis + 1, norm.group_size);
    is_reduced.insert(is_reduced.begin() + *axis + 1, true);
  }
  return {extents, is_reduced, problem.threads};
}

class NormCoefficientsKernel final : public Kernel {
 public:
  NormCoefficientsKernel(const Problem& problem, const Norm& norm,
                         std::optional<simd::Dequantiser> levels)
      : stages_(norm_stages(problem, norm)),
        epsilon_(norm.epsilon),
        is_affine_(norm.channel_axis.has_value()) {
    if (is_affine_) {
      const reference::AxisSplit split(problem.outputs[0].extents, *norm.channel_axis);
      group_size_ = norm.group_size;
      channels_ = split.extent;
      inner_ = split.inner;
    }
    if (levels) partials_offset_bytes_ = stages_.read_levels(*levels);
    traits_.scratch_bytes =
        partials_offset_bytes_ + checked_multiply(stages_.partial_count(), sizeof(Moments));
  }

  void run(const Arguments& arguments) override {
    auto* partials = reinterpret_cast<Moments*>(arguments.scratch + partials_offset_bytes_);
    stages_.for_each_piece(
        arguments.reads[0], arguments.scratch,
        [&](const Piece& piece, int64_t index) { measure_piece(piece, partials + index); });
    stages_.for_each_result(
        Moments{}, [&](Moments& total, int64_t index) { total.join(partials[index]); },
        [&](int64_t group, const Moments& total) { write_group(arguments, group, total); });
  }

 private:
  void write_group(const Arguments& arguments, int64_t group, const Moments& moments) const {
    const int64_t first_row = group / inner_ * group_size_;
    for (int64_t row = first_row; row < first_row + group_size_; ++row) {
      const double gamma = is_affine_ ? arguments.floats(1)[row % channels_] : 1;
      const double beta = is_affine_ ? arguments.floats(2)[row % channels_] : 0;
      const int64_t at = (row * inner_) + (group % inner_);
      std::tie(arguments.output_floats(0)[at], arguments.output_floats(1)[at]) =
          moments.coefficients(epsilon_, gamma, beta);
    }
  }

  Stages stages_;
  int64_t partials_offset_bytes_ = 0;
  double epsilon_;
  bool is_affine_;
  int64_t group_size_ = 1;
  int64_t channels_ = 1;
  int64_t inner_ = 1;
};

}  // namespace

Offer make_reduce(const Problem& problem) {
  const auto& op = problem.as<Reduce>();
  if (op.kind == Reduce::Kind::kProduct) return Declined{"it is a product"};
  return std::make_unique<ReduceKernel>(problem, op, std::nullopt);
}

Offer make_norm_coefficients(const Problem& problem) {
  return std::make_unique<NormCoefficientsKernel>(problem, problem.as<NormCoefficients>().norm,
                                                  std::nullopt);
}

std::unique_ptr<Kernel> make_level_statistics(const Problem& problem, simd::Dequantiser levels) {
  if (const auto* op = std::get_if<Reduce>(problem.op))
    return std::make_unique<ReduceKernel>(problem, *op, levels);
  return std::make_unique<NormCoefficientsKernel>(problem, problem.as<NormCoefficients>().norm,
                                                  levels);
}

}  // namespace cuboid::cpu
