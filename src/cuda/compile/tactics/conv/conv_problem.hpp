#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "cuda/compile/tactics/reduce/statistics.hpp"
#include "cuda/compile/tactics/windows.hpp"

namespace cuboid::cuda {

// How the result of a transposed convolution, computed as a plain one, goes to its places.
struct Interleave {
  std::vector<int64_t> phases;  // per axis: the stride
  std::vector<Dim> crop;        // per axis: what the padding cuts from the start
  Shape extents;                // of the real result
  int64_t real_filters = 0;     // per group
};

// A norm along each row of a result, and where that goes.
struct NormedRows {
  RowNorm norm;
  Output output;
};

// The axis along which the geometry counts pairs of outputs; see winograd.hpp.
struct Pairs {
  int axis = 0;
  Dim extent;  // of the real result
};
constexpr int64_t kWinogradPoints = 4;

// A thin input, and the blocks of its voxels that become channels; see block_of_voxels.cuh.
struct Blocks {
  View thin;  // of rank 5
  Fused prologue;
  Geometry geometry;

  int64_t lanes() const { return tap_count(geometry.window) * thin.channels().value(); }
};

// A convolution or a matmul, with all that is fused into it.
struct ConvProblem {
  View x;
  // If any: x is these along the depth or the channels, and `preparation` only copies them there.
  // A family sees them only if it reads them itself, and then gets no preparation.
  std::vector<View> parts;
  Fused prologue;
  Geometry geometry;
  bool is_transposed = false;
  int64_t groups = 1;
  Dim channels;  // per group
  Dim filters;   // per group
  // One of the two. The tensor is float32 [groups * filters, taps, channels].
  std::optional<Tensor> constant_weights;
  View weights;
  // For a matmul: x is [batch..., rows, channels] and the weights [batch..., filters, channels].
  std::optional<Shape> batch;
  Arithmetic arithmetic;
  // Set where x is 8-bit levels. Padding then holds it, the weights are int8 and the sums int32.
  std::optional<int64_t> zero_point;
  Output output;
  std::optional<Interleave> interleave;
  std::optional<Statistics> statistics;  // of the output
  std::optional<NormedRows> normed;      // of the output
  bool pools_planes = false;             // the output is the maxima of 2 x 2 results
  bool has_groups_in_steps = false;      // see with_groups_in_steps()
  std::optional<Pairs> pairs;
  // A convolution of one tap, of another input, whose sums are added before the epilogue.
  std::shared_ptr<const ConvProblem> shortcut;

  // Where the problem is another one in disguise: the launches that make `x`, and its name.
  Kernels preparation;
  std::string form;
  std::optional<Blocks> blocks;  // that the last of those launches makes `x` of
  // Tactics that want the same layout of the weights share it.
  std::shared_ptr<std::map<std::string, View>> packed =
      std::make_shared<std::map<std::string, View>>();

  Dim rows() const { return geometry.samples * element_count(geometry.out); }
  int64_t taps() const { return tap_count(geometry.window); }
  // What the fastest families take.
  bool is_ordinary() const {
    return constant_weights && !is_transposed && groups == 1 && geometry.rank() == 3;
  }
  bool has_groups_of_whole_vectors() const {
    return groups == 1 ||
           (channels.is_multiple_of(kChannelPadding) && filters.is_multiple_of(kChannelPadding));
  }
  DType operand_type() const { return arithmetic.operands; }
  DType sum_type() const { return zero_point ? DType::kI32 : arithmetic_type(operand_type()); }
  int64_t unit_lanes() const { return 16 / size_bytes(operand_type()); }
  int64_t vectors() const { return ceil_div(channels, unit_lanes()).value(); }  // of a group
  // The loads that make a unit: two where a prologue quantises; see prologue.cuh.
  int64_t unit_parts() const { return zero_point && !prologue.expr.empty() ? 2 : 1; }
  int64_t source_lanes() const { return unit_lanes() / unit_parts(); }
  bool suits_tensor_cores() const { return zero_point || arithmetic.is_reduced(); }
  // Whether a window meets padding that is not zeros, which the copy engine cannot make.
  bool pads_with_levels() const;

  // How many neighbouring filters a thread holds of a tile this wide; see fragments.cuh.
  int64_t fragment_width(int64_t columns) const;
  // How many groups of columns to fetch operands for at once, within a budget of `most_columns`.
  int64_t store_batch(int64_t columns, int64_t most_columns) const;
};

constexpr const char* kNotOrdinary = "it takes constant weights, one group and up to three axes";
constexpr const char* kPadsWithLevels = "it pads only with a zero point of 0";
constexpr const char* kNotWholeVectors = "it takes groups of a multiple of 8 channels";

// Gathers one tactic's launches.
class ConvTacticBuilder {
 public:
  // Afterwards x() is rows of whole vectors of `type`, or of what the prologue quantises. The
  // prologue is left to the convolution's own kernel only if that can take it.
  ConvTacticBuilder(const Setting& setting, const ConvProblem& problem, DType type, int64_t width,
                    bool takes_prologue);

  // For a kernel that reads x as it is, and defines it itself.
  ConvTacticBuilder(const Setting& setting, const ConvProblem& problem);

  const View& x() const { return x_; }
  View as_rows(const View& view, int64_t width, DType type);

  // Defines the window, X, Source, Sum, kZeroPoint, x(), x_pitch() and the prologue.
  void define_input(KernelSource& source) const;
  // Defines kWidth and the output, which with several splits is their partial results.
  void define_result(KernelSource& source, int64_t width, int64_t splits = 1);
  // For a kernel that leaves `rows` pairs of sums per sample and channel, if any are wanted.
  void define_statistics(KernelSource& source, const Dim& rows);

  // Adds what the kernel left undone. `estimate_us` is for the kernel alone.
  Tactic finish(const std::string& name, Kernel kernel, double estimate_us);

 private:
  double pass_us(const View& view) const;

  const Setting& setting_;
  const ConvProblem& problem_;
  DType type_;
  View x_;
  Fused prologue_;
  Kernels kernels_;
  std::optional<View> split_results_;
  std::optional<View> partial_sums_;
  double extra_us_ = 0;
};

constexpr int64_t kSchedulers = 4;          // of a multiprocessor, each with a tensor core
constexpr int64_t kRegistersPerLane = 512;  // of a scheduler, for all its warps
constexpr double kBytesPerSplitSum = 8;     // a float32, written and read
constexpr double kUnhiddenShare = 0.1;      // of the shorter of two things that overlap

inline double real(int64_t value) { return static_cast<double>(value); }

// The time of a kernel whose `cycles` overlap with its traffic to memory.
double overlapped_us(const Setting& setting, double cycles, double memory_us,
                     double unhidden_share = kUnhiddenShare);
// The time to read a problem's operands and write its result once.
double memory_floor_us(const Setting& setting, const ConvProblem& problem);

int64_t filter_of_column(int64_t column, int64_t fragment_width);

// Keeps the `count` lowest estimates.
template <typename Candidate>
void keep_best(std::vector<Candidate>& candidates, size_t count) {
  std::stable_sort(
      candidates.begin(), candidates.end(),
      [](const Candidate& a, const Candidate& b) { return a.estimate_us < b.estimate_us; });
  if (candidates.size() > count) candidates.erase(candidates.begin() + count, candidates.end());
}

}  // namespace cuboid::cuda
