#pragma once

#include "cuda/compile/conv_layers.hpp"
#include "fusion/folds.hpp"

namespace cuboid::cuda {

// Offers the rewrites of fusion/folds.hpp.
class FoldedLayers : public ConvLayers {
 public:
  using ConvLayers::ConvLayers;

 protected:
  // For the convolution that has just been lowered.
  void offer_folds();

 private:
  // Each adds the layers that would replace those of `own` and an earlier node, or none.
  // With a `skip_map`, the other channels take that as their prologue.
  void fold_enlargement(const Convolution& own, const fusion::Enlargement& enlargement,
                        const Node* skip_map = nullptr);
  void compose(const Convolution& own, const Node& factor);
  void keep_in_registers(const Convolution& own, const Node& earlier);
  void merge_shortcut(const Convolution& own, const fusion::Summand& summand);

  std::optional<ConvProblem> coarse_problem(const ConvProblem& fine,
                                            const fusion::Enlargement& enlargement);
  void add_epilogue_layer(const ConvProblem& problem, const View& sums);
  // Of a node whose layer does nothing else, in the arithmetic of `own`.
  const ConvProblem* lone_problem(const Node& node, const ConvProblem& own) const;
  void offer(const Node& earlier, const std::string& name, const std::function<void()>& add_layers);

  // Where a fold has been offered in place of `own_layer`, offers another that stores no skip.
  void offer_unstored_skip(const Convolution& own, const fusion::Enlargement& enlargement,
                           size_t own_layer);
  double estimate_from(size_t first_layer) const;
  // The layers from `first_new` on become a rewrite, which the `replaced` ones give way to.
  void add_rewrite(const std::string& name, std::span<const size_t> replaced, size_t first_new);

  int rewrites_ = 0;
};

}  // namespace cuboid::cuda
