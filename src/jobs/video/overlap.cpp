#include "jobs/video/overlap.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/convert.hpp"
#include "base/error.hpp"
#include "builder/builder.hpp"
#include "passes/pipeline.hpp"
#include "passes/streams/derive.hpp"
#include "runtime/guessed_size.hpp"

namespace cuboid {
namespace {

constexpr size_t kMostLanes = 16;
// Short runs use a device less well, so a small saving is none.
constexpr double kLargestShare = 0.7;

// By how many frames `later` is ahead. 0 if the two share none.
int64_t shift_between(const TimedClip& earlier, const TimedClip& later) {
  for (auto from = earlier.frames.begin() + 1; from < earlier.frames.end(); ++from) {
    if (std::equal(from, earlier.frames.end(), later.frames.begin()))
      return from - earlier.frames.begin();
  }
  return 0;
}

ClipShape with_frames(ClipShape shape, int64_t frames) {
  shape['T'] = frames;
  return shape;
}

// As most 3D classifiers are. Knowing that spares the time and the memory of a derivation.
bool is_padded_at_once(const Graph& graph, int time) {
  const std::vector<std::vector<NodeId>> readers = graph.readers();
  for (ValueId value = graph.inputs().at(0); readers[value].size() == 1;) {
    const Node& node = graph.nodes()[readers[value][0]];
    if (const auto* conv = node.as<Conv>())
      return time > 0 && time <= std::ssize(conv->window) && conv->window[time - 1].pad_before != 0;
    if (const auto* op = node.as<Transpose>()) {
      time = static_cast<int>(std::ranges::find(op->permutation, time) - op->permutation.begin());
    } else if (node.as<Map>() == nullptr) {
      break;
    }
    value = node.outputs[0];
  }
  return false;
}

double work_of(const Graph& graph, const ClipShape& input) {
  const Graph optimised = passes::optimise(graph);
  return demand_of(optimised, bind_symbols(graph.signature(), std::span(&input.extents, 1)))
      .operations;
}

}  // namespace

Overlap::Overlap(Graph graph, const Engine& engine, const ClipRecipe& recipe, BuildOptions options)
    : graph_(std::move(graph)),
      recipe_(recipe),
      options_(std::move(options)),
      reporter_(std::exchange(options_.reporter, {})) {
  options_.reporter.on_progress = reporter_.on_progress;
  options_.device = engine.runs_on_host() ? DeviceKind::kCpu : DeviceKind::kCuda;
  options_.precision = engine.precision;
  options_.shapes = options_.tune_shapes = options_.data_shapes = {};
}

bool Overlap::suits(const Graph& graph, const ClipRecipe& recipe) {
  const ClipShape& clip = recipe.pathways[0].shape;
  return recipe.pathways.size() == 1 && clip['V'] == 1 && recipe.frames > 1 &&
         graph.signature().state_count == 0 &&
         !is_padded_at_once(graph, static_cast<int>(clip.layout.find('T')));
}

void Overlap::open_stream(int64_t step) {
  const ClipShape& clip = recipe_.pathways[0].shape;
  const ClipShape run = with_frames(clip, step);
  const std::string& input = graph_->signature().inputs[0].name;
  step_ = step;
  stream_.reset();
  for (Lane& lane : lanes_) lane.contexts.clear();
  try {
    const Graph stream = passes::derive_stream(*graph_, {{input, clip.layout.find('T')}}, step);
    run_share_ = work_of(stream, run) / work_of(*graph_, clip);
    if (run_share_ > kLargestShare) {
      if (step == 1) graph_.reset();
      return;
    }
    options_.data_shapes[input] = run.extents;
    stream_ = open_graph(stream, options_);
    reporter_.note(
        text("overlapping clips share their work: {} new frame(s) take {:.0f}% of a clip's", step,
             100 * run_share_));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kCancelled || error.kind() == ErrorKind::kInternal) throw;
    reporter_.note(text("overlapping clips are each run whole: {}", error.what()));
    graph_.reset();
  }
}

// One stream serves all shifts so far, so its step only ever shrinks.
bool Overlap::gains_at(int64_t shift) {
  if (const int64_t step = std::gcd(step_, shift); step != step_) open_stream(step);
  const int64_t runs = shift / step_;
  return stream_ && run_share_ * static_cast<double>(runs) <= kLargestShare;
}

// Gives the step of frames before `end`. Those before the clip's first count for nothing.
Tensor Overlap::push(Context& context, const TimedClip& clip, int first_crop, int64_t end) {
  Pathway run = recipe_.pathways[0];
  run.shape = with_frames(run.shape, step_);
  run.frames.clear();
  for (int64_t frame = end - step_; frame < end; ++frame)
    run.frames.push_back(static_cast<int>(std::max<int64_t>(frame, 0)));
  Tensor batch(run.takes_bytes ? DType::kU8 : DType::kF32, run.shape.extents);
  for (int slot = 0; slot < run.shape['N'] && first_crop + slot < recipe_.crops; ++slot)
    write_view(clip.frames, first_crop + slot, recipe_, run, batch, slot);
  const Port& port = stream_->signature.inputs[0];
  batch = converted_for_input(batch, port.type.element, port.name, {});
  return context.run(std::span(&batch, 1))[0];
}

std::vector<Tensor> Overlap::scores(const TimedClip& clip) {
  lanes_.remove_if(
      [&](const Lane& lane) { return !graph_ || lane.latest.end_seconds < clip.start_seconds; });
  if (!graph_) return {};
  auto lane = std::ranges::find_if(
      lanes_, [&](const Lane& each) { return shift_between(each.latest, clip) > 0; });
  if (lane == lanes_.end()) {
    if (lanes_.size() == kMostLanes) lanes_.pop_back();
    lanes_.push_front({clip});
    return {};
  }
  const int64_t shift = shift_between(std::exchange(lane->latest, clip), clip);
  lanes_.splice(lanes_.begin(), lanes_, lane);
  const bool gains = gains_at(shift);
  std::vector<Context> contexts = std::exchange(lane->contexts, {});
  if (!gains) return {};

  const int64_t new_frames = contexts.empty() ? recipe_.frames : shift;
  const auto slots = static_cast<int>(recipe_.pathways[0].shape['N']);
  std::vector<Tensor> all;
  for (int crop = 0; crop < recipe_.crops; crop += slots) {
    if (contexts.size() == all.size()) contexts.emplace_back(stream_);
    Context& context = contexts[all.size()];
    Tensor& latest = all.emplace_back();
    for (int64_t runs = ((new_frames - 1) / step_) + 1; runs > 0; --runs)
      latest = push(context, clip, crop, recipe_.frames - ((runs - 1) * step_));
  }
  lane->contexts = std::move(contexts);
  return all;
}

}  // namespace cuboid
