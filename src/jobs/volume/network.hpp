#pragma once

#include <optional>
#include <string>

#include "builder/model.hpp"
#include "jobs/volume/preparation.hpp"
#include "runtime/context.hpp"
#include "voxels/voxel_device.hpp"

namespace cuboid {

// A model that gives scores for each voxel of a window, with buffers on the voxels' device.
class WindowNetwork {
 public:
  // Looks only at what the model declares. `network` and `window` are the recipe's.
  WindowNetwork(std::shared_ptr<Model> model, size_t network, BuildOptions options,
                const std::vector<int64_t>& window);

  const std::string& path() const { return path_; }
  // The window and channels that it must be given, where it has a say.
  std::optional<int64_t> fixed_channels() const;
  std::optional<Index3> fixed_window() const;
  Index3 window_for(const Index3& volume) const;
  // `added` are the channels that the recipe makes.
  void check_channels(const ScanFiles& scan, int64_t added, const Reporter& reporter) const;
  void check_values(VoxelDevice& device, const Grid& volume) const;

  // Loads the engine and sizes the buffers, unless they fit already.
  void bind(VoxelDevice& device, int64_t channels, const Index3& window);

  const Engine& engine() const { return *engine_; }
  bool channels_last() const { return channels_last_; }
  int64_t batch() const { return batch_; }  // the windows of one run
  int64_t classes() const { return output_.channels; }
  bool gives_integers() const { return !is_float(output_.type()); }
  // As an engine's own recipe says, or else its graph.
  ScoreKind score_kind() const { return score_kind_; }
  std::string output_name() const { return engine().signature.outputs[0].name; }

  Grid input(int64_t slot) const;
  void run(VoxelDevice& device) { run(device, *context_); }
  Grid scores(VoxelDevice& device, int64_t slot) const;  // as floats, until the next call
  void finish() { context_->finish(nullptr); }
  // Frees its working memory until the next bind, and keeps its engine.
  void rest();

  // FP16 ends at 65504, which a layer may pass on an unusual window.
  bool may_overflow() const {
    return !engine().runs_on_host() && arithmetic_of(engine().precision).operands == DType::kF16;
  }
  bool has_finite_scores(VoxelDevice& device, int64_t slots) const;
  void open_wide(VoxelDevice& device);  // the same network in FP32, as it is bound
  void run_wide(VoxelDevice& device);

 private:
  const Dim& spatial(int axis) const;
  Extents tensor_extents(int64_t channels, const Index3& window, bool channels_last) const;
  void run(VoxelDevice& device, Context& context);
  void open(const Extents& extents);
  void allocate(VoxelDevice& device, int64_t channels, const Index3& window);

  std::string path_;
  std::shared_ptr<Model> model_;
  size_t network_;
  BuildOptions options_;
  Signature declared_;
  std::optional<Index3> window_;
  bool channels_last_ = false;
  int flat_axes_ = 0;  // 1 for a 2-D model, which takes a slice at a time
  int64_t batch_ = 1;

  ScoreKind score_kind_ = ScoreKind::kUnknown;
  std::shared_ptr<const Engine> engine_;
  Extents opened_for_;
  std::optional<Context> context_;
  std::shared_ptr<const Engine> wide_engine_;
  std::optional<Context> wide_;
  std::shared_ptr<void> wide_memory_;
  bool is_pinned_ = false;
  Extents bound_;
  std::shared_ptr<void> weight_memory_;
  std::shared_ptr<void> engine_memory_;
  std::vector<std::shared_ptr<void>> outputs_;
  std::vector<void*> output_pointers_;
  Grid input_;
  Grid output_;
  Grid widened_;
};

}  // namespace cuboid
