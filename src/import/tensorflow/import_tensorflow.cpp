#include "import/tensorflow/import_tensorflow.hpp"

#include <algorithm>
#include <memory>
#include <set>

#include "import/common/baked_sizes.hpp"
#include "import/tensorflow/attempt.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

bool has_feed(const std::vector<Feed>& feeds, Endpoint tensor) {
  return std::ranges::any_of(feeds, [&](const Feed& feed) { return feed.port.tensor == tensor; });
}

std::vector<Port> chosen_outputs(Model& model, const ImportOptions& options) {
  std::vector<Port> outputs = options.outputs.empty() ? model.own_outputs() : std::vector<Port>();
  for (const std::string& name : options.outputs) {
    const Port port = model.find_tensor(name);
    if (std::ranges::count(outputs, port.name, &Port::name) == 0) outputs.push_back(port);
  }
  if (outputs.empty()) fail("the model has no outputs; name some with --outputs");
  return outputs;
}

// The nodes before a cut know its type and shape better than its own attributes, if they import.
Feed feed_for_cut(Model& model, const std::string& name) {
  Feed feed{model.find_tensor(name)};
  if (feed.port.tensor.node->is(kPlaceholderOps)) return feed;
  const ImportOptions plain;
  InputShapes shapes(plain);
  Attempt before(model, plain, shapes, {.outputs = {feed.port}});
  if (before.graph().outputs().empty()) return feed;
  const TensorType type = before.graph().signature().outputs.front().type;
  feed.type = type.element;
  feed.port.shape.emplace();
  for (const Dim& extent : type.shape) {
    feed.port.shape->push_back(extent.is_constant() ? extent.value() : -1);
  }
  return feed;
}

std::vector<Feed> first_feeds(Model& model, const ImportOptions& options) {
  std::vector<Feed> feeds;
  for (const std::string& name : options.cuts) {
    const Feed feed = feed_for_cut(model, name);
    if (!has_feed(feeds, feed.port.tensor)) feeds.push_back(feed);
  }
  return feeds;
}

// Cuts, then the signature's inputs, then placeholders as the file lists them. A whole signature
// keeps the inputs that it does not read, so that the same data can be fed.
std::vector<Feed> ordered_feeds(Model& model, const ImportOptions& options, const Request& request,
                                const Attempt& attempt, size_t cut_count) {
  std::vector<Feed> used = attempt.feeds();
  std::vector<Feed> ordered(request.feeds.begin(), request.feeds.begin() + cut_count);
  const bool is_whole = options.cuts.empty() && options.outputs.empty();
  std::set<Endpoint> read;
  std::set<Endpoint> placed;
  for (const Feed& feed : used) read.insert(feed.port.tensor);
  for (const Feed& feed : ordered) placed.insert(feed.port.tensor);
  for (const Port& port : model.signature_inputs()) {
    const bool is_idle = is_whole && !attempt.possible_flags().contains(port.tensor) &&
                         find_dtype(port.data_type) && port.shape;
    if ((is_idle || read.contains(port.tensor)) && placed.insert(port.tensor).second) {
      ordered.push_back({port});
    }
  }
  std::ranges::sort(used, {}, [](const Feed& feed) { return feed.port.tensor; });
  for (const Feed& feed : used) {
    if (placed.insert(feed.port.tensor).second) ordered.push_back(feed);
  }
  return ordered;
}

// A flag may have any name and either sense. So when a model trains, each scalar is tried at 0 and
// at 1, and is held at the value that leaves the least of that.
bool find_a_flag(Model& model, const ImportOptions& options, Request& request, Attempt& attempt) {
  constexpr size_t kMostTried = 16;
  int fewest = attempt.evaluator().training_signs();
  if (fewest == 0) return false;
  std::optional<std::pair<Endpoint, double>> best;
  size_t tried = 0;
  for (const auto& [flag, type] : attempt.possible_flags()) {
    if (request.flags.contains(flag) || ++tried > kMostTried) continue;
    for (const double value : {0, 1}) {
      Request trial = request;
      trial.flags[flag] = value;
      InputShapes shapes(options);
      const int signs = Attempt(model, options, shapes, trial).evaluator().training_signs();
      if (signs >= fewest) continue;
      fewest = signs;
      best = {flag, value};
    }
  }
  if (best) request.flags.insert(*best);
  return best.has_value();
}

}  // namespace

ImportResult import_tensorflow(const Bytes& content, const std::string& path, bool is_saved_model,
                               const ImportOptions& options) {
  Model model(content, path, is_saved_model, options.signature);
  Request request{.outputs = chosen_outputs(model, options), .feeds = first_feeds(model, options)};
  const size_t cut_count = request.feeds.size();
  auto shapes = std::make_unique<InputShapes>(options);
  while (true) {  // each round but the last settles a flag, the inputs' order or a symbol
    Attempt attempt(model, options, *shapes, request);
    if (request.feeds.size() == cut_count && find_a_flag(model, options, request, attempt)) {
      shapes = std::make_unique<InputShapes>(options);
      continue;
    }
    const std::vector<Feed> feeds = ordered_feeds(model, options, request, attempt, cut_count);
    const bool has_learned = shapes->learn_from(attempt.graph());
    if (!std::ranges::equal(feeds, attempt.feeds(), [](const Feed& a, const Feed& b) {
          return a.port.tensor == b.port.tensor;
        })) {
      request.feeds = feeds;
      continue;
    }
    if (has_learned) continue;

    std::vector<std::string> names;
    for (const Feed& feed : feeds) names.push_back(feed.port.name);
    shapes->check_names(names);
    attempt.report();
    if (!is_saved_model && options.outputs.empty() && !attempt.evaluator().problems().empty()) {
      options.reporter.note(
          text("the outputs are the ends of the graph: {}; --outputs picks others",
               names_of(request.outputs)));
    }
    return checked_for_baked_sizes({model.format(), without_dead_nodes(attempt.graph()),
                                    std::move(attempt.evaluator().problems())},
                                   *shapes, [&](const ImportOptions& others) {
                                     return import_tensorflow(content, path, is_saved_model,
                                                              others);
                                   });
  }
}

}  // namespace cuboid::importer::tensorflow
