#pragma once

#include <list>
#include <optional>

#include "builder/options.hpp"
#include "ir/graph.hpp"
#include "jobs/video/sampling.hpp"
#include "runtime/context.hpp"

namespace cuboid {

// Runs clips that overlap through the model's derived stream, which works on their new frames
// alone.
class Overlap {
 public:
  // `graph` is the model of `engine`, with the recipe's count of frames.
  Overlap(Graph graph, const Engine& engine, const ClipRecipe& recipe, BuildOptions options);

  // False where it is plain that nothing can be shared.
  static bool suits(const Graph& graph, const ClipRecipe& recipe);

  // The model's scores for each batch of the clip's crops. Empty if the clip is better run whole.
  std::vector<Tensor> scores(const TimedClip& clip);
  void forget_clips() { lanes_.clear(); }

 private:
  // Clips that follow one another. Where a clip takes every other frame, two lanes take turns.
  struct Lane {
    TimedClip latest;
    std::vector<Context> contexts;  // for each batch of crops; none while they are not up to date
  };

  bool gains_at(int64_t shift);
  void open_stream(int64_t step);
  Tensor push(Context& context, const TimedClip& clip, int first_crop, int64_t end);

  std::optional<Graph> graph_;  // until it turns out that there is nothing to gain
  const ClipRecipe& recipe_;
  BuildOptions options_;
  Reporter reporter_;
  int64_t step_ = 0;
  double run_share_ = 1;  // of the work of a whole clip
  std::shared_ptr<const Engine> stream_;
  std::list<Lane> lanes_;
};

}  // namespace cuboid
