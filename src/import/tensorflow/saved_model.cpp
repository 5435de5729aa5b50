#include "import/tensorflow/saved_model.hpp"

#include <algorithm>
#include <utility>

namespace cuboid::importer::tensorflow {
namespace {

constexpr std::string_view kDefaultSignature = "serving_default";

// A model may hold further graphs, for training or for an accelerator.
Message served_meta_graph(const Message& model) {
  std::optional<Message> best;
  size_t fewest_tags = SIZE_MAX;
  for (const std::string_view bytes : model.all_bytes(2)) {
    const Message meta_graph(bytes);
    const std::vector<std::string_view> tags = meta_graph.message(1).all_bytes(4);
    const size_t count = std::ranges::count(tags, "serve") > 0 ? tags.size() : SIZE_MAX;
    if (best && count >= fewest_tags) continue;
    best = meta_graph;
    fewest_tags = count;
  }
  if (!best) fail_as_damaged("saved_model.pb holds no graph");
  return *best;
}

std::pair<std::string_view, std::string_view> chosen_signature(const Message& meta_graph,
                                                               std::string_view wanted) {
  auto signatures = read_map(meta_graph, 5);
  std::erase_if(signatures, [](const auto& entry) { return entry.first.starts_with("__saved_"); });
  if (signatures.empty()) {
    fail(
        "this SavedModel has no signature; save it with tf.saved_model.save(model, folder, "
        "signatures=...), or with Keras's model.export");
  }
  if (wanted.empty() && signatures.size() == 1) return *signatures.begin();
  if (wanted.empty()) wanted = kDefaultSignature;
  if (const auto found = signatures.find(wanted); found != signatures.end()) return *found;
  std::vector<std::string> names;
  for (const auto& entry : signatures) names.emplace_back(entry.first);
  fail("it has no signature \"{}\"; pick one of these with --signature: {}", wanted,
       join(names, ", "));
}

std::vector<SignaturePort> read_ports(const Message& signature, uint32_t tag) {
  std::vector<SignaturePort> ports;
  for (const auto& [name, bytes] : read_map(signature, tag)) {
    const Message info(bytes);
    if (info.bytes(1).empty()) {
      fail(ErrorKind::kUnsupported,
           "\"{}\" in its signature is sparse or ragged; export it with dense tensors", name);
    }
    ports.push_back({name, info.bytes(1), info.integer(2),
                     info.has(3) ? read_shape(info.message(3)) : std::nullopt});
  }
  return ports;
}

// Nodes with one shared name are one variable.
std::string_view resource_name(const NodeDef& variable) {
  const std::string_view shared = variable.attribute("shared_name").bytes(kStringField);
  const bool is_anonymous = shared.empty() || shared == "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  return is_anonymous ? variable.name : shared;
}

std::vector<std::string_view> strings_of(Endpoint constant) {
  return constant.node->attribute("value").message(kTensorField).all_bytes(8);
}

}  // namespace

SavedModel read_saved_model(std::string_view encoded, std::string_view signature) {
  const Message meta_graph = served_meta_graph(Message(encoded));
  const auto [name, bytes] = chosen_signature(meta_graph, signature);
  const Message definition(bytes);
  return {.graph_def = meta_graph.bytes(2),
          .tensorflow_version = meta_graph.message(1).bytes(5),
          .restore_op = meta_graph.message(3).bytes(3),
          .signature = name,
          .inputs = read_ports(definition, 1),
          .outputs = read_ports(definition, 2)};
}

Variables::Variables(Frames& frames, std::string_view restore_op, std::string folder)
    : folder_(std::move(folder)) {
  if (restore_op.empty()) return;
  struct Listing {
    std::vector<std::string_view> keys;
    std::vector<std::string_view> slices;  // the last one repeats, as in any constant
  };
  std::map<Endpoint, Listing> listings;
  const Endpoint end = frames.resolve(frames.root(), restore_op);
  for (const Endpoint& assign : frames.with_callees(frames.ancestors({end}, true))) {
    if (!assign.node->is("Assign AssignVariableOp")) continue;
    const Endpoint restored = frames.source(frames.input(assign, 1));
    if (restored.node->op != "RestoreV2") continue;
    Listing& listing = listings[restored.output(0)];
    if (listing.keys.empty()) {
      listing = {strings_of(frames.source(frames.input(restored, 1))),
                 strings_of(frames.source(frames.input(restored, 2)))};
    }
    const size_t index = restored.index;
    if (index >= listing.keys.size()) fail_as_damaged("it restores more variables than it names");
    const bool is_slice = !listing.slices.empty() &&
                          !listing.slices[std::min(index, listing.slices.size() - 1)].empty();
    const NodeDef& variable = *frames.source(frames.input(assign, 0)).node;
    by_resource_[resource_name(variable)] = {listing.keys[index], is_slice};
  }
}

Tensor Variables::value_of(const NodeDef& variable) {
  const auto found = by_resource_.find(resource_name(variable));
  if (found == by_resource_.end() || found->second.is_slice) {
    refuse(found == by_resource_.end() ? "the SavedModel stores no value for this variable"
                                       : "this variable is a partition of a larger one",
           "freeze the graph, so that its variables become constants");
  }
  Stored& stored = found->second;
  if (!checkpoint_) checkpoint_.emplace(folder_ + "/variables/variables");
  if (!stored.value) stored.value = checkpoint_->read(stored.key);

  const Extents& extents = stored.value->extents();
  const PartialShape shape = variable.shape("shape");
  const auto fits = [](int64_t declared, int64_t size) { return declared < 0 || declared == size; };
  if (find_dtype(variable.attribute("dtype").integer(kTypeField)) != stored.value->type() ||
      (shape && !shape->empty() && !std::ranges::equal(*shape, extents, fits))) {
    fail_as_damaged(text("variables/ holds {}{} for \"{}\", so it belongs to another model",
                         name_of(stored.value->type()), to_text(extents), variable.name));
  }
  return *stored.value;
}

}  // namespace cuboid::importer::tensorflow
