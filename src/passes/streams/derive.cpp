#include "passes/streams/derive.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ir/states.hpp"
#include "passes/pipeline.hpp"
#include "passes/streams/rules.hpp"

namespace cuboid::passes {
namespace streams {
namespace {

constexpr int64_t kLongClip = 4096;
constexpr std::string_view kMultipleReason = "a run of this stream takes a multiple of";

using Axes = std::map<size_t, int>;  // by input

Axes find_inputs(const Signature& signature, const std::map<std::string, int>& named) {
  std::vector<std::string> names;
  for (const Port& port : signature.inputs) names.push_back(port.name);
  Axes axes;
  for (const auto& [name, axis] : named) {
    const bool is_only = name.empty() && names.size() == 1;
    const size_t index = is_only ? 0 : std::ranges::find(names, name) - names.begin();
    if (index == names.size()) {
      fail("--stream must name an input, as in NAME={}, but has \"{}\"; the inputs are: {}", axis,
           name, join(names, ", "));
    }
    const Shape& shape = signature.inputs[index].type.shape;
    if (axis >= std::ssize(shape)) {
      fail("--stream names axis {} of \"{}\", which has shape {}; axes count from 0", axis,
           names[index], to_text(shape, signature.symbols));
    }
    axes[index] = axis;
  }
  return axes;
}

Dim clip_length(const Signature& signature, const Axes& axes) {
  const Port& first = signature.inputs[axes.begin()->first];
  Dim length = first.type.shape[axes.begin()->second];
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const Port& port = signature.inputs[i];
    for (int axis = 0; axis < port.type.rank(); ++axis) {
      const bool is_time = axes.contains(i) && axes.at(i) == axis;
      const bool is_alike = port.type.shape[axis] == length;
      if (is_time && !is_alike) {
        fail("the streams \"{}\" and \"{}\" must have one length; pin them with --shape",
             first.name, port.name);
      }
      if (!is_time && is_alike && !length.is_constant())
        fail("axis {} of \"{}\" is as long as the clip; name it in --stream too", axis, port.name);
    }
  }
  return length;
}

bool holds(const Requirement& requirement, std::span<const int64_t> symbols) {
  const int64_t excess = (requirement.left - requirement.right).evaluate(symbols);
  return requirement.relation == Requirement::Relation::kEqual ? excess == 0 : excess >= 0;
}

// An open length is tried at every remainder of ordinary strides, and once far beyond.
Clip clip_of(const Signature& signature, const Dim& length, int64_t step) {
  Clip clip{length, step, length.as_symbol().value_or(static_cast<int>(signature.symbols.size()))};
  std::vector<int64_t> symbols = typical_symbols(signature);
  if (length.is_constant()) {
    symbols.push_back(1);
    clip.samples = {symbols};
    return clip;
  }
  if (step != 0)
    fail("--stream-step needs the length of a clip, which the model leaves open; add --shape");
  constexpr int64_t kRemainders = 96;
  for (const int64_t first : {kLongClip, 16 * kLongClip}) {
    for (symbols[clip.symbol] = first; symbols[clip.symbol] < first + kRemainders;
         ++symbols[clip.symbol]) {
      if (std::ranges::all_of(signature.requirements,
                              [&](const auto& each) { return holds(each, symbols); }))
        clip.samples.push_back(symbols);
    }
  }
  if (clip.samples.empty() || clip.samples.back()[clip.symbol] < 16 * kLongClip) {
    fail(ErrorKind::kUnsupported,
         "the model takes no clip of any length, so pin one with --shape, from which the stream is "
         "derived");
  }
  return clip;
}

class Derivation {
 public:
  // A run must take a multiple of `shortest_push` frames.
  Derivation(const Graph& source, const Axes& axes, const Clip& clip, int64_t shortest_push)
      : source_(source), clip_(clip), flows_(graph_, clip), fates_(source.value_count()) {
    add_inputs(axes, shortest_push);
    for (const Node& node : source.nodes()) {
      if (node.as<Input>() == nullptr) add_node(node);
    }
  }

  int64_t shortest_push() const { return flows_.shortest_push(); }

  Graph finish() {
    for (size_t i = 0; i < source_.outputs().size(); ++i) {
      const std::string& name = source_.signature().outputs[i].name;
      flows_.set_origin({{name}});
      graph_.add_output(name, flows_.slides() ? latest_result(name, source_.outputs()[i])
                                              : next_frames(name, fates_[source_.outputs()[i]]));
    }
    flows_.add_state_outputs();
    graph_.set_time_axes(std::move(time_axes_));
    return without_dead_nodes(graph_);
  }

 private:
  // The runs before the one that completes the first clip.
  int64_t early_runs() const { return (clip_.length.value() - 1) / clip_.step; }

  void add_inputs(const Axes& axes, int64_t shortest_push) {
    const Signature& old = source_.signature();
    for (const std::string& symbol : old.symbols) graph_.add_symbol(symbol);
    const Dim frames = flows_.slides() ? Dim(clip_.step) : Dim::symbol(clip_.symbol);
    if (!flows_.slides() && clip_.length.is_constant()) graph_.add_symbol("frames");
    graph_.require({floor_mod(frames, shortest_push), Requirement::Relation::kEqual, 0,
                    text("{} {} frames", kMultipleReason, shortest_push)});
    for (const Requirement& requirement : old.requirements) {
      if (!flows_.is_timed(requirement.left) && !flows_.is_timed(requirement.right))
        graph_.require(requirement);
    }
    for (size_t i = 0; i < old.inputs.size(); ++i) {
      Port port = old.inputs[i];
      Fate& fate = fates_[source_.inputs()[i]];
      if (!axes.contains(i)) {
        fate.fixed = graph_.add_input(port.name, port.type);
        continue;
      }
      port.type.shape[axes.at(i)] = frames;
      time_axes_.push_back({port.name, false, axes.at(i)});
      // A clip ends with a run, so the first one may begin in the middle of one.
      const int64_t unused =
          flows_.slides() ? ((early_runs() + 1) * clip_.step) - clip_.length.value() : 0;
      fate.flow = Flow{.value = graph_.add_input(port.name, port.type),
                       .axis = axes.at(i),
                       .frames = frames,
                       .delay = unused,
                       .length = clip_.length,
                       .exact = clip_.length};
    }
  }

  static std::string name_of_node(const Node& node) {
    return text("node \"{}\" ({})", node.origin.to_text(), name_of(node.op));
  }

  void block(const Node& node, const std::string& obstacle) {
    for (const ValueId output : node.outputs) fates_[output].obstacle = obstacle;
    if (!flows_.slides()) return;
    std::vector<ValueId> inputs = node.inputs;
    if (const std::optional<ValueId> partial = reduced_frames(node)) {
      inputs[0] = *partial;
    } else {
      for (ValueId& input : inputs) input = whole(input);
    }
    ValueId next = flows_.add(node.op, inputs);
    for (const ValueId output : node.outputs) wholes_[output] = next++;
  }

  bool depends_on_length(const Node& node) const {
    const auto is_timed = [&](const Dim& dim) { return flows_.is_timed(dim); };
    if (const auto* op = node.as<DimValues>()) return std::ranges::any_of(op->values, is_timed);
    const auto starts_by_it = [&](const Slice::Range& range) { return is_timed(range.start); };
    if (const auto* op = node.as<Slice>();
        op != nullptr && std::ranges::any_of(op->ranges, starts_by_it))
      return true;
    return std::ranges::any_of(node.outputs, [&](ValueId output) {
      return std::ranges::any_of(source_.shape(output), is_timed);
    });
  }

  void add_without_frames(const Node& node) {
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) {
      if (!fates_[input].fixed) throw Inherited{fates_[input].obstacle};
      inputs.push_back(*fates_[input].fixed);
    }
    if (depends_on_length(node)) throw Obstacle{"depends on the length of the clip"};
    ValueId next = flows_.add(node.op, inputs);
    for (const ValueId output : node.outputs) fates_[output].fixed = next++;
  }

  void add_with_frames(const Node& node) {
    for (const ValueId input : node.inputs) {
      const std::optional<Flow>& x = fates_[input].flow;
      if (x && flows_.slides() && x->frames.value() >= x->length.value())
        throw Obstacle{"has nothing that two clips share"};
    }
    const Site site{source_, node, fates_, flows_};
    Results results = along_time(site);
    if (results.empty()) results = frame_by_frame(site);
    for (size_t i = 0; i < results.size(); ++i) {
      Fate& fate = fates_[node.outputs[i]];
      if (!results[i]) {
        fate.obstacle = name_of_node(node) + " gives a result only at the end of a clip";
        continue;
      }
      Flow& y = *results[i];
      Shape rest = source_.shape(node.outputs[i]);
      rest.erase(rest.begin() + y.axis);
      if (flows_.is_timed(element_count(rest))) throw Obstacle{"depends on the length of the clip"};
      if (flows_.is_always_at_least(y.exact, y.length)) {
        y.exact = y.length;
        y.culprit.clear();
      } else if (flows_.slides()) {
        throw Obstacle{"pads the end of each clip"};
      } else if (y.culprit.empty()) {
        y.culprit = name_of_node(node);
      }
      fate.flow = y;
    }
  }

  void add_node(const Node& node) {
    flows_.set_origin(node.origin);
    try {
      if (std::ranges::any_of(node.inputs,
                              [&](ValueId input) { return fates_[input].flow.has_value(); })) {
        add_with_frames(node);
      } else {
        add_without_frames(node);
      }
    } catch (const Obstacle& obstacle) {
      block(node, name_of_node(node) + " " + obstacle.what());
    } catch (const Inherited& inherited) {
      block(node, inherited.what());
    }
  }

  ValueId latest_clip(const Flow& x) {
    return flows_.frames_of(x, x.delay - (early_runs() * x.frames.value()), x.length, x.gap);
  }

  ValueId whole(ValueId value) {
    if (const std::optional<ValueId> fixed = fates_[value].fixed) return *fixed;
    if (!wholes_.contains(value)) wholes_[value] = latest_clip(fates_[value].flow.value());
    return wholes_[value];
  }

  // A pool over a whole clip keeps its frames once they are small.
  std::optional<ValueId> reduced_frames(const Node& node) {
    const auto* op = node.as<Reduce>();
    if (op == nullptr || !fates_[node.inputs[0]].flow) return std::nullopt;
    Flow x = *fates_[node.inputs[0]].flow;
    Reduce each_frame = *op;
    std::erase(each_frame.axes, x.axis);
    if (each_frame.axes.empty() || !is_float(source_.type(node.inputs[0]).element))
      return std::nullopt;
    x.value = flows_.add(each_frame, {x.value});
    return latest_clip(x);
  }

  ValueId latest_result(const std::string& name, ValueId value) {
    time_axes_.push_back({name, true, -1, early_runs()});
    return whole(value);
  }

  ValueId next_frames(const std::string& name, const Fate& fate) {
    if (fate.fixed) return *fate.fixed;
    std::string obstacle = fate.obstacle;
    if (fate.flow && !fate.flow->culprit.empty()) {
      obstacle =
          fate.flow->culprit + " adds frames after the clip's last, which a stream never has";
    } else if (fate.flow) {
      try {
        const Flow y = flows_.settled(flows_.unmerged(*fate.flow));
        time_axes_.push_back({name, true, y.axis, y.delay});
        return y.value;
      } catch (const Obstacle&) {
        obstacle = "a Reshape mixes its time with something else";
      }
    }
    fail(ErrorKind::kUnsupported,
         "the output \"{}\" cannot be streamed exactly: {}. Choose an earlier tensor with "
         "--outputs, or add --stream-step for the results of overlapping clips",
         name, obstacle);
  }

  const Graph& source_;
  const Clip& clip_;
  Graph graph_;
  Flows flows_;
  std::vector<Fate> fates_;
  std::map<ValueId, ValueId> wholes_;  // of the latest clip
  std::vector<TimeAxis> time_axes_;
};

bool stays_whole(const Op& op) {
  return std::holds_alternative<Norm>(op) || std::holds_alternative<Quantize>(op) ||
         std::holds_alternative<Dequantize>(op);
}

}  // namespace
}  // namespace streams

Graph derive_stream(const Graph& graph, const std::map<std::string, int>& axes, int64_t step) {
  const Signature& signature = graph.signature();
  if (signature.state_count > 0)
    fail("the model keeps state already, and so is a stream as it is; leave out --stream");
  if (!signature.counts.empty())
    fail(ErrorKind::kUnsupported, "a model whose results vary in size cannot be streamed");
  const streams::Axes inputs = streams::find_inputs(signature, axes);
  const Dim length = streams::clip_length(signature, inputs);
  if (length.is_constant() && length.value() < 2) {
    fail(
        "--stream names an axis of extent {}; name that of time, or pin a longer clip with --shape",
        length.value());
  }
  const streams::Clip clip = streams::clip_of(signature, length, step);
  const Graph source = tidy(streams::with_edges_as_pads(graph), streams::stays_whole);
  // The demand for a multiple of the stride comes first, since its message is the plainest.
  const int64_t shortest =
      step != 0 ? 1 : streams::Derivation(source, inputs, clip, 1).shortest_push();
  return streams::Derivation(source, inputs, clip, shortest).finish();
}

std::vector<int64_t> shortest_push(const Signature& signature) {
  if (signature.time_axes.empty()) return {};
  const TimeAxis& time = signature.time_axes.front();
  const auto port = std::ranges::find(signature.inputs, time.port, &Port::name);
  const std::optional<int> symbol = port->type.shape[time.axis].as_symbol();
  if (!symbol) return {};
  std::vector<int64_t> symbols(signature.symbols.size(), 0);
  const auto refuses = [&](const Requirement& each) {
    return each.reason.starts_with(streams::kMultipleReason) && !streams::holds(each, symbols);
  };
  for (symbols[*symbol] = 1; std::ranges::any_of(signature.requirements, refuses);)
    ++symbols[*symbol];
  return symbols;
}

}  // namespace cuboid::passes
