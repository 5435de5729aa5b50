#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "import/common/contraction.hpp"
#include "import/common/counts.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

int small_integer(Call& call, std::string_view name, int64_t fallback) {
  const int64_t value = call.integer(name, fallback);
  if (value < -1 || value > INT32_MAX) fail("\"{}\" is {}, which is out of range", name, value);
  return static_cast<int>(value);
}

void import_roi_align(Call& call) {
  GraphBuilder& builder = call.builder();
  const Value x = call.input(0);
  if (x.rank() != 4) fail("it needs an input of rank 4, but has {}", x.to_text());
  const RoiAlign op{
      .height = small_integer(call, "output_height", 1),
      .width = small_integer(call, "output_width", 1),
      .samples = std::max(small_integer(call, "sampling_ratio", 0), 0),
      .scale = call.real("spatial_scale", 1),
      .half_pixel = (call.opset() >= 16 || call.has("coordinate_transformation_mode")) &&
                    call.choice<bool>("coordinate_transformation_mode",
                                      {{"half_pixel", true}, {"output_half_pixel", false}}),
      .maximum = call.choice<bool>("mode", {{"avg", false}, {"max", true}})};
  // Looking the images up fails a run that names one outside the batch.
  const Value images = take(iota(builder, x.extent(0)), call.input(2), 0);
  const DType type = working_type(x.type());
  const Value y =
      builder.add(op, {to_channels_last(cast(x, type)), cast(call.input(1), type), images});
  call.set_result(cast(to_channels_first(y), x.type()));
}

// The first and the second pair of numbers of each box.
struct Pairs {
  Value first;
  Value second;

  static Pairs of(Value boxes) {
    const std::vector<Value> halves =
        split(with_extent(boxes, -1, 4, "the numbers of a box and 4"), -1, {2, 2});
    return {halves[0], halves[1]};
  }
  Value boxes() const { return concat({first, second}, -1); }
  Pairs ordered() const {
    return {binary(ScalarOp::kMin, first, second), binary(ScalarOp::kMax, first, second)};
  }
  // From centres and sizes.
  Pairs corners() const {
    const Value half = map(second, [](Scalar size) { return size / 2; });
    return {first - half, first + half};
  }
};

// The best `count` scores of each line, and their positions. Scores that were ruled out are -inf.
std::vector<Value> best_of(Value scores, const Dim& count) {
  return scores.builder().add_with_all_outputs(TopK{1, count}, {scores});
}

Value groups_of(Value sorted_scores, Value groups) {
  return map(sorted_scores, groups, [](Scalar score, Scalar group) {
    return (score > -kInfinity).select(group, group.number(-1)).cast(DType::kI32);
  });
}

Value is_kept(Value kept) {
  return map(kept, [](Scalar at) { return at > -1; });
}

// The items of each line at the positions that Suppress gave, and then zeros.
Value kept_items(Value lines, Value kept) {
  if (lines.rank() == 3) kept = unsqueeze(kept, {2});
  const Value at = map(kept, [](Scalar i) { return i.apply(ScalarOp::kMax, 0); });
  return map(is_kept(kept), lines.builder().add(Gather{1}, {lines, at}),
             [](Scalar is_real, Scalar item) { return is_real.select(item, item.number(0)); });
}

Value number_input(Call& call, int index, double fallback, DType type) {
  if (!call.has_input(index) || element_count(call.input(index).shape()) == Dim(0))
    return call.builder().scalar(fallback, type);
  return cast(reshape(call.input(index), {}), type);
}

void import_non_max_suppression(Call& call) {
  GraphBuilder& builder = call.builder();
  Value boxes = cast(call.input(0), DType::kF32);
  Value scores = cast(call.input(1), DType::kF32);
  if (boxes.rank() != 3 || scores.rank() != 3) {
    fail("it needs boxes [batch,boxes,4] and scores [batch,classes,boxes], but has {} and {}",
         boxes.to_text(), scores.to_text());
  }
  const Dim batch = scores.extent(0);
  const Dim classes = scores.extent(1);
  const Dim length = scores.extent(2);
  const Dim lines = batch * classes;
  builder.require_equal(boxes.extent(0), batch, "the batches of the boxes and of the scores");
  builder.require_equal(boxes.extent(1), length, "the numbers of boxes and of their scores");

  scores = map(reshape(scores, {lines, length}), number_input(call, 4, -kInfinity, DType::kF32),
               [](Scalar s, Scalar least) { return (least < s).select(s, s.number(-kInfinity)); });
  const std::vector<Value> sorted = best_of(scores, length);
  const Pairs pairs = Pairs::of(boxes);
  boxes = (call.flag("center_point_box") ? pairs.corners() : pairs.ordered()).boxes();
  boxes = builder.add(Gather{2}, {reshape(boxes, {batch, 1, length, 4}),
                                  reshape(sorted[1], {batch, classes, length, 1})});

  const Value limit = number_input(call, 2, 0, DType::kI64);
  Dim most = length;
  if (const auto fixed = limit.constant(); fixed && fixed->integer(0) < INT32_MAX)
    most = min(length, std::max<int64_t>(fixed->integer(0), 0));
  Value kept = builder.add(Suppress{most}, {reshape(boxes, {lines, length, 4}),
                                            groups_of(sorted[0], builder.dim_scalar(0)),
                                            number_input(call, 3, 0, DType::kF32)});
  if (!limit.constant()) {
    kept = map(kept, iota(builder, most), limit, [](Scalar at, Scalar rank, Scalar n) {
      return (rank < n).select(at, at.number(-1));
    });
  }

  const Value chosen = unsqueeze(true_positions(is_kept(kept)), {1});
  const Value line = chosen / builder.dim_scalar(most);
  const Value class_count = builder.dim_scalar(classes);
  call.set_result(concat({line / class_count, binary(ScalarOp::kMod, line, class_count),
                          take(reshape(kept_items(sorted[1], kept), {lines * most}), chosen, 0)},
                         1));
}

// Corners from boxes in the plugin's coding, which are corrections if there are anchors.
Pairs decoded(Value boxes, std::optional<Value> anchors, bool has_centres) {
  Pairs pairs = Pairs::of(boxes);
  if (anchors && has_centres) {
    const Pairs anchor = Pairs::of(*anchors);
    pairs = {(pairs.first * anchor.second) + anchor.first,
             unary(ScalarOp::kExp, pairs.second) * anchor.second};
  } else if (anchors) {
    const Pairs anchor = Pairs::of(*anchors).ordered();
    pairs = pairs.ordered();
    pairs = {pairs.first + anchor.first, pairs.second + anchor.second};
  }
  return has_centres ? pairs.corners() : pairs;
}

void import_efficient_nms(Call& call) {
  constexpr int64_t kMostCandidates = 5000;  // of each image, as in the plugin
  GraphBuilder& builder = call.builder();
  accept_plugin_names(call);
  const DType type = call.input(0).type();
  Value boxes = cast(call.input(0), DType::kF32);
  Value scores = cast(call.input(1), DType::kF32);
  if (scores.rank() == 4) scores = squeeze(scores, {3});
  if (boxes.rank() == 3) boxes = unsqueeze(boxes, {2});
  if (boxes.rank() != 4 || scores.rank() != 3) {
    fail("it needs boxes [batch,boxes,4] and scores [batch,boxes,classes], but has {} and {}",
         call.input(0).to_text(), call.input(1).to_text());
  }
  const Dim batch = scores.extent(0);
  const Dim length = scores.extent(1) * scores.extent(2);
  const bool shares_boxes = boxes.extent(2) == Dim(1);
  for (int axis = 0; axis < (shares_boxes ? 2 : 3); ++axis)
    builder.require_equal(boxes.extent(axis), scores.extent(axis),
                          "the extents of boxes and scores");

  const bool is_logit = call.flag("score_activation");
  double least = call.real("score_threshold", 0.5);
  if (is_logit) least = least <= 0 ? -kInfinity : std::log(least / std::max(1 - least, 0.0));
  const auto background = static_cast<double>(call.integer("background_class", -1));
  const Value eligible = map(scores, iota(builder, scores.extent(2)), [&](Scalar s, Scalar label) {
    const Scalar is_object = label.apply(ScalarOp::kEqual, background).apply(ScalarOp::kNot);
    return (s.number(least) <= s).apply(ScalarOp::kAnd, is_object).select(s, s.number(-kInfinity));
  });
  const std::vector<Value> sorted =
      best_of(reshape(eligible, {batch, length}), min(length, kMostCandidates));
  const Value class_count = builder.dim_scalar(scores.extent(2));
  const Value labels = binary(ScalarOp::kMod, sorted[1], class_count);
  const Value places = sorted[1] / class_count;
  const auto pick = [&](Value all, Value at) {
    return builder.add(Gather{1}, {all, unsqueeze(at, {2})});
  };
  std::optional<Value> anchors = call.optional_input(2);
  if (anchors) anchors = pick(cast(*anchors, DType::kF32), places);
  boxes = reshape(boxes, {batch, boxes.extent(1) * boxes.extent(2), boxes.extent(3)});
  const Pairs corners =
      decoded(pick(boxes, shares_boxes ? places : sorted[1]), anchors, call.flag("box_coding"));

  // The plugin also drops a box whose overlap equals the threshold.
  const float overlap = std::nextafter(static_cast<float>(call.real("iou_threshold", 0.5)), -1.0F);
  const Value groups = call.flag("class_agnostic") ? builder.dim_scalar(0) : labels;
  const Value kept = builder.add(Suppress{small_integer(call, "max_output_boxes", 100)},
                                 {corners.ordered().boxes(), groups_of(sorted[0], groups),
                                  builder.scalar(overlap, DType::kF32)});
  const Value best = is_logit ? unary(ScalarOp::kSigmoid, sorted[0]) : sorted[0];
  call.set_output(0, reduce(cast(is_kept(kept), DType::kI32), Reduce::Kind::kSum, {1}));
  call.set_output(1, cast(kept_items(corners.boxes(), kept), type));
  call.set_output(2, cast(kept_items(best, kept), type));
  call.set_output(3, cast(kept_items(labels, kept), DType::kI32));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"NonMaxSuppression", 10, import_non_max_suppression},
    {"RoiAlign", 10, import_roi_align},
    {"EfficientNMS_TRT", 1, import_efficient_nms, 1, kTensorRtDomain},
});

}  // namespace

OpList detection_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
