#include "import/tensorflow/attempt.hpp"

#include <algorithm>
#include <utility>

#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/training.hpp"

namespace cuboid::importer::tensorflow {
namespace {

// Runs `work`, whose failures, other than refusals, are the whole import's.
Value for_the_file(const std::function<Value()>& work) {
  try {
    return work();
  } catch (const Refusal&) {
    throw;
  } catch (const Error& error) {
    throw FileError(error.kind(), error.what());
  }
}

PartialShape shape_of_source(const Port& port) {
  const NodeDef& node = *port.tensor.node;
  if (node.is(kVariableOps)) return node.shape("shape");
  if (node.op != "Const") return port.shape;
  return read_shape(node.attribute("value").message(kTensorField).message(2));
}

}  // namespace

Attempt::Attempt(Model& model, const ImportOptions& options, InputShapes& shapes, Request request)
    : model_(model),
      options_(options),
      shapes_(shapes),
      request_(std::move(request)),
      services_{builder_, model.content()},
      evaluator_(model.frames(), services_, [this](Endpoint at) { return provide(at); }) {
  for (const Feed& feed : request_.feeds) {
    Item item;
    evaluator_.attempt(feed.port.name, "input", {}, [&] { item = {add_input(feed)}; });
    evaluator_.bind(feed.port.tensor, item);
  }
  for (const Port& output : request_.outputs) {
    const Item item = evaluator_.evaluate(output.tensor);
    if (item.is<Unknown>()) continue;
    evaluator_.attempt(output.name, "output", {}, [&] {
      if (item.guard) refuse("it lies inside a branch", "name a tensor after the branches merge");
      graph().add_output(output.name, item.tensor().id());
    });
  }
  evaluator_.refuse_state();
}

std::optional<Value> Attempt::provide(Endpoint at) {
  const NodeDef& node = *at.node;
  if (at.frame != &model_.frames().root()) {
    if (node.is(kVariableOps) || node.is("Placeholder PlaceholderV2")) {
      refuse("it lies inside a function or a loop");
    }
    return std::nullopt;
  }
  const std::vector<Port>& listed = model_.signature_inputs();
  const auto in_signature = std::ranges::find(listed, at, &Port::tensor);
  const bool is_listed = in_signature != listed.end();
  if (!is_listed && !node.is(kPlaceholderOps) && !node.is(kVariableOps) && node.op != "Const") {
    return std::nullopt;
  }
  if (!is_listed && at.index != 0) fail("it has no output {}", at.index);

  const Port port = is_listed ? *in_signature : declared_port(at);
  if (auto flag = as_flag(port)) return flag;
  if (!is_listed && node.op == "Const") return std::nullopt;
  if (!is_listed && node.is(kVariableOps)) return builder_.constant(model_.value_of_variable(at));
  if (!is_listed && node.op == "PlaceholderWithDefault" && given_shape(port.name) == nullptr &&
      can_compute_default(at)) {
    notes_[port.name] = text("\"{}\" keeps its default; --cut makes it an input", port.name);
    return std::nullopt;
  }
  return add_input({port});
}

std::optional<Value> Attempt::as_flag(const Port& port) {
  const std::optional<DType> type = find_dtype(port.data_type);
  const bool is_placeholder = port.tensor.node->is(kPlaceholderOps);
  if (!type || (!is_placeholder && *type != DType::kBool)) return std::nullopt;
  const PartialShape declared = shape_of_source(port);
  const Extents* given = given_shape(port.name);
  if ((declared && !declared->empty()) || (given != nullptr && !given->empty())) {
    return std::nullopt;
  }
  const bool is_named_so = is_training_flag(port.name, *type, is_placeholder);
  if (!is_named_so && !is_placeholder) return std::nullopt;
  possible_flags_[port.tensor] = *type;

  const auto held = request_.flags.find(port.tensor);
  if (held == request_.flags.end() && !is_named_so) return std::nullopt;
  const double value = held == request_.flags.end() ? 0 : held->second;
  notes_[port.name] =
      *type == DType::kBool || is_named_so
          ? text("the training flag \"{}\" is set to {}, for inference", port.name, value != 0)
          : text("\"{}\" steers dropout, and is set to {}, for inference", port.name, value);
  return builder_.scalar(value, *type);
}

Value Attempt::add_input(const Feed& feed) {
  feeds_.push_back(feed);
  const Port& port = feed.port;
  if (!feed.type && port.data_type == 0) {
    refuse("the file does not give its type", "cut the graph at a neighbouring tensor");
  }
  DeclaredInput input{port.name, feed.type ? *feed.type : dtype_of(port.data_type)};
  const bool is_open = port.shape && port.shape->empty() && model_.scalars_may_have_any_rank() &&
                       given_shape(port.name) != nullptr;
  if (port.shape && !is_open) {
    input.shape.emplace();
    for (const int64_t extent : *port.shape) {
      input.shape->push_back({extent < 0 ? std::nullopt : std::optional(extent)});
    }
  }
  return for_the_file([&] { return shapes_.add_input(builder_, input); });
}

const Extents* Attempt::given_shape(const std::string& name) const {
  for (const auto* shapes : {&options_.shapes, &options_.data_shapes}) {
    for (const std::string& spelling : {name, name + ":0"}) {
      if (const auto found = shapes->find(spelling); found != shapes->end()) return &found->second;
    }
  }
  return nullptr;
}

// Else it comes from the pipeline that fed the training, and the placeholder is meant to be fed.
bool Attempt::can_compute_default(Endpoint placeholder) const {
  return std::ranges::all_of(model_.frames().ancestors({placeholder}, false),
                             [](const Endpoint& at) { return is_supported(*at.node); });
}

void Attempt::report() const {
  for (const auto& entry : notes_) options_.reporter.note(entry.second);
  for (const auto& [message, nodes] : services_.warnings) {
    const std::string others = nodes.size() > 1 ? text(" and {} more", nodes.size() - 1) : "";
    options_.reporter.warn(text("node \"{}\"{}: {}", *nodes.begin(), others, message));
  }
}

}  // namespace cuboid::importer::tensorflow
