#include "builder/calibration/calibrate.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include <nlohmann/json.hpp>
#include "base/error.hpp"
#include "builder/builder.hpp"
#include "builder/calibration/agreement.hpp"
#include "builder/calibration/histogram.hpp"
#include "builder/calibration/scales.hpp"
#include "builder/layer_precisions.hpp"
#include "import/plugins/libraries.hpp"
#include "runtime/context.hpp"
#include "runtime/guessed_size.hpp"

namespace cuboid::calibration {
namespace {

constexpr size_t kCasesPerCheck = 4;
// Each layer is tried alone, on as many samples as make about this much arithmetic.
constexpr double kTrialOperations = 2e11;
constexpr double kMostTrialSamples = 8;
constexpr std::array kMethodNames = {"max", "percentile", "entropy"};

// A sample, with the float network's outputs.
struct Example {
  const Sample* inputs;
  std::vector<Digest> expected;
};

using Verdict = std::vector<Agreement>;  // by output

bool holds(const Verdict& verdict) { return std::ranges::all_of(verdict, &Agreement::holds); }

double harm_of(const Verdict& verdict) {
  double largest = 0;
  for (const Agreement& output : verdict) largest = std::max(largest, output.harm());
  return largest;
}

class Calibrator {
 public:
  Calibrator(Model& model, size_t network, Graph graph, const Data& data,
             const BuildOptions& options)
      : options_(options),
        data_(data),
        graph_(std::move(graph)),
        names_(name_values(graph_, model.tensor_names(network), prefix_of(network))),
        sites_(find_sites(graph_, names_, narrowest_layer(options))),
        is_cached_(has_cache(options.calibration.cache)) {
    divide_data();
    std::vector<Extents> extents;
    for (const Tensor& input : *checked_[0].inputs) extents.push_back(input.extents());
    symbols_ = bind_symbols(graph_.signature(), extents);
  }

  Graph run(Outcome& outcome) {
    if (is_cached_) scales_ = cached_scales(names_, sites_, options_);
    observe();
    if (!is_cached_) choose_method();
    std::erase_if(sites_, [&](const Site& site) { return !scales_.contains(site.tensor); });
    Verdict verdict = attempt(sites_, checked_, "checking", 0, 0);
    size_t kept = 0;
    if (!holds(verdict)) {
      rank_sites();
      kept = fewest_to_keep(verdict);
    }
    outcome.reports.push_back(report(kept, verdict));
    for (size_t i = 0; i < kept; ++i) scales_.erase(sites_[i].tensor);
    outcome.scales.insert(scales_.begin(), scales_.end());
    outcome.method = method_;
    return quantised(graph_, sites_, scales_);
  }

 private:
  // With a cache, all of it is for the check.
  void divide_data() {
    std::vector<std::vector<const Sample*>> groups;
    for (const std::vector<Sample>& samples : data_.cases) {
      for (const Sample& sample : samples) {
        if (data_.cases.size() == 1 || &sample == samples.data()) groups.emplace_back();
        groups.back().push_back(&sample);
      }
    }
    if (groups.size() < (is_cached_ ? 1U : 2U)) {
      fail(
          "the calibration data comes to {} sample(s), but INT8 needs at least 2, since it is "
          "checked on "
          "data that it was not calibrated on; give more, best some dozens",
          groups.size());
    }
    for (size_t i = 0; i < groups.size(); ++i) {
      const bool is_checked = is_cached_ || (groups.size() - 1 - i) % kCasesPerCheck == 0;
      for (const Sample* sample : groups[i])
        (is_checked ? checked_ : observed_).push_back({sample});
    }
  }

  Context open(Graph graph, Precision precision) const {
    graph.set_counts({});  // so that every output of the graph comes back, at its bound
    BuildOptions options = {.device = options_.device,
                            .device_ordinal = options_.device_ordinal,
                            .precision = precision,
                            .threads = options_.threads,
                            .tune = false};
    for (const Port& input : graph.signature().inputs)
      options.tune_shapes[input.name] = evaluate(input.type.shape, symbols_);
    return Context(open_graph(graph, options));
  }

  std::vector<Digest> digests(const Sample& inputs, const std::vector<Tensor>& outputs) {
    const std::vector<Port>& ports = graph_.signature().outputs;
    for (size_t i = meanings_.size(); i < ports.size(); ++i) {
      meanings_.push_back(meaning_of(ports[i].name, inputs[0].extents(), outputs[i],
                                     i == 0 && data_.gives_probabilities));
      if (i == 0 && data_.threshold) meanings_[0].threshold = data_.threshold;
    }
    std::vector<Digest> all;
    for (size_t i = 0; i < ports.size(); ++i) all.emplace_back(outputs[i], meanings_[i]);
    return all;
  }

  // By name. TensorRT wants a scale for every tensor of a cache, not only for our sites.
  std::map<std::string, ValueId> values_to_probe() const {
    std::map<std::string, ValueId> values;
    if (is_cached_) return values;
    // A layer's own input has its channels last already.
    for (const Site& site : sites_) values[site.tensor] = graph_.nodes()[site.layers[0]].inputs[0];
    if (options_.calibration.cache.empty()) return values;
    for (const auto& [value, name] : names_) values.emplace(name, value);
    return values;
  }

  void record(const std::string& name, std::span<const Tensor> probe) {
    if (probe[2].count() == 0) return;
    const auto least = static_cast<float>(probe[0].real(0));
    const auto greatest = static_cast<float>(probe[1].real(0));
    if (std::isfinite(least) && std::isfinite(greatest)) {
      histograms_[name].add({probe[2].data<float>(), static_cast<size_t>(probe[2].count())},
                            std::max(-least, greatest));
    } else if (std::ranges::count(sites_, name, &Site::tensor) > 0) {
      fail(
          "on the calibration data, \"{}\" holds NaN or infinity even in FP32; check that the data "
          "is "
          "prepared as the model expects",
          name);
    }
  }

  // Runs the float network on every sample.
  void observe() {
    const std::map<std::string, ValueId> probed = values_to_probe();
    std::vector<ValueId> values;
    for (const auto& [name, value] : probed) values.push_back(value);
    const double operations = demand_of(graph_, symbols_).operations;
    const auto trials = static_cast<size_t>(
        std::clamp(kTrialOperations / (operations + 1), 1.0, kMostTrialSamples));
    const std::vector<Example>& source = is_cached_ ? checked_ : observed_;
    const size_t spacing = (source.size() + trials - 1) / trials;

    Context context = open(with_probes(graph_, values, symbols_), Precision::kFp32);
    int64_t done = 0;
    for (std::vector<Example>* examples : {&observed_, &checked_}) {
      for (Example& example : *examples) {
        options_.reporter.progress("calibrating", done++,
                                   std::ssize(observed_) + std::ssize(checked_));
        const std::vector<Tensor> outputs = context.run(*example.inputs);
        std::vector<Digest> expected = digests(*example.inputs, outputs);
        if (examples == &source && (&example - source.data()) % spacing == 0)
          tried_.push_back({example.inputs, expected});
        if (examples == &checked_) {
          example.expected = std::move(expected);
          continue;
        }
        std::span<const Tensor> probes = std::span(outputs).subspan(expected.size());
        for (const auto& [name, value] : probed) {
          record(name, probes.first(3));
          probes = probes.subspan(3);
        }
      }
    }
  }

  Scales scales_by(RangeMethod method) const {
    Scales scales;
    for (const auto& [name, histogram] : histograms_) {
      const auto site = std::ranges::find(sites_, name, &Site::tensor);
      const int levels = site != sites_.end() && site->is_unsigned ? UINT8_MAX : INT8_MAX;
      const auto scale = static_cast<float>(
          histogram.range(method, options_.calibration.percentile, levels) / kLargestLevel);
      if (std::isnormal(scale)) scales[name] = scale;
    }
    return scales;
  }

  void choose_method() {
    method_ = options_.calibration.method.value_or(RangeMethod::kMax);
    double least = HUGE_VAL;
    for (int64_t i = 0; i < std::ssize(kMethodNames) && !options_.calibration.method; ++i) {
      scales_ = scales_by(static_cast<RangeMethod>(i));
      const double error =
          harm_of(attempt(sites_, tried_, "choosing ranges", i, std::ssize(kMethodNames)));
      if (error >= least) continue;
      least = error;
      method_ = static_cast<RangeMethod>(i);
    }
    scales_ = scales_by(method_);
  }

  // With `sites` in INT8, as step `step` of a stage's `steps`.
  Verdict attempt(const std::vector<Site>& sites, const std::vector<Example>& examples,
                  std::string_view stage, int64_t step, int64_t steps) {
    const Graph graph = quantised(graph_, sites, scales_);
    const Precision precision = is_quantised(graph) ? Precision::kInt8 : Precision::kFp16;
    Context context = open(graph, precision);
    Verdict verdict;
    for (const Meaning& meaning : meanings_)
      verdict.emplace_back(meaning, options_.calibration.tolerance);
    int64_t done = step * std::ssize(examples);
    for (const Example& example : examples) {
      options_.reporter.progress(stage, done++, std::max<int64_t>(steps, 1) * std::ssize(examples));
      const std::vector<Digest> actual = digests(*example.inputs, context.run(*example.inputs));
      for (size_t i = 0; i < verdict.size(); ++i) verdict[i].add(example.expected[i], actual[i]);
    }
    return verdict;
  }

  // The one that does most harm by itself comes first.
  void rank_sites() {
    for (int64_t i = 0; i < std::ssize(sites_); ++i)
      harm_[sites_[i].tensor] =
          harm_of(attempt({sites_[i]}, tried_, "ranking layers", i, std::ssize(sites_)));
    std::ranges::stable_sort(sites_, std::greater(),
                             [&](const Site& site) { return harm_.at(site.tensor); });
  }

  // By bisection. `verdict` becomes that of the result.
  size_t fewest_to_keep(Verdict& verdict) {
    const auto steps = static_cast<int64_t>(std::bit_width(sites_.size())) + 1;
    size_t failing = 0;
    size_t holding = sites_.size() + 1;
    for (int64_t step = 0; holding - failing > 1; ++step) {
      const size_t kept = (failing + holding) / 2;
      const std::vector rest(sites_.begin() + static_cast<ptrdiff_t>(kept), sites_.end());
      Verdict own = attempt(rest, checked_, "keeping layers in floats", step, steps);
      (holds(own) ? holding : failing) = kept;
      if (holds(own) || holding > sites_.size()) verdict = std::move(own);
    }
    if (holding <= sites_.size()) return holding;
    fail(ErrorKind::kUnsupported,
         "INT8 is not safe for this model: even with no layer in it, and the rest in FP16, an "
         "output has {}; "
         "build with --precision tf32, or see `cuboid compare --precision fp16`",
         std::ranges::find_if_not(verdict, &Agreement::holds)->text());
  }

  Json report(size_t kept, const Verdict& verdict) const {
    std::vector<Json> in_floats;
    std::vector<std::string> in_integers;
    for (size_t i = 0; i < sites_.size(); ++i) {
      for (const NodeId layer : sites_[i].layers) {
        const std::string name = graph_.nodes()[layer].origin.to_text();
        if (i >= kept) in_integers.push_back(name);
        if (i < kept)
          in_floats.push_back({{"layer", name}, {"error_alone", harm_.at(sites_[i].tensor)}});
      }
    }
    if (in_integers.empty()) {
      options_.reporter.warn(
          kept > 0 ? "no layer can be in INT8 within the bound, so all stay in floats; --tolerance "
                     "sets another"
                   : "no layer is wide enough to gain by INT8, so all stay in floats");
    }
    std::vector<Json> outputs;
    for (const Agreement& output : verdict) outputs.push_back(output.json());
    return {{"method", is_cached_ ? "cache" : kMethodNames[static_cast<size_t>(method_)]},
            {"calibrated_samples", observed_.size()},
            {"checked_samples", checked_.size()},
            {"integer_layers", in_integers},
            {"kept", in_floats},
            {"check", outputs}};
  }

  const BuildOptions& options_;
  const Data& data_;
  Graph graph_;
  ValueNames names_;
  std::vector<Site> sites_;
  bool is_cached_;
  std::vector<int64_t> symbols_;
  std::vector<Example> observed_;
  std::vector<Example> tried_;  // a few of those, which choose the method and rank the sites
  std::vector<Example> checked_;
  std::vector<Meaning> meanings_;
  std::map<std::string, Histogram> histograms_;
  std::map<std::string, double> harm_;
  RangeMethod method_ = RangeMethod::kMax;
  Scales scales_;
};

}  // namespace

Outcome calibrate(Model& model, const std::vector<Data>& networks, const BuildOptions& options) {
  Outcome outcome;
  for (size_t network = 0; network < networks.size(); ++network) {
    if (networks[network].cases.empty() && networks.size() > 1) {
      options.reporter.warn(
          text("the recipe gave network {} none of the data, so it stays in floats", network));
      continue;
    }
    Graph graph = with_layer_precisions(*model.graph(network), options.layer_precisions);
    if (model.is_engine()) importer::Plugins(options.plugins).attach_to(graph);
    model.replace_graph(
        network,
        Calibrator(model, network, std::move(graph), networks[network], options).run(outcome));
  }
  return outcome;
}

}  // namespace cuboid::calibration
