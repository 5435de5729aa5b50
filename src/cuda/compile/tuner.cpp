#include "cuda/compile/tuner.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "cuda/compile/rewrites.hpp"
#include "cuda/compile/trial.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kMostCacheBytes = int64_t{64} << 20;

std::string key_of(const std::vector<const Tactic*>& tactics, const Gpu& gpu,
                   const Setting& setting, const KernelLibrary& library) {
  std::string content = text("{} {}", gpu.name(), gpu.multiprocessors());
  for (const Tactic* tactic : tactics) {
    content += tactic->name;
    for (const Kernel& kernel : tactic->kernels) {
      content +=
          library.key_of(kernel.source) + to_text(evaluate(kernel.launch.scalars, setting.symbols));
    }
  }
  return digest(content);
}

bool agree(const Trial::Outcome& a, const Trial::Outcome& b) {
  constexpr double kTolerance = 0.03;  // bf16 results, summed in different orders, stay well within
  for (size_t result = 0; result < a.samples.size(); ++result) {
    double difference = 0;
    double size = 0;
    for (size_t i = 0; i < a.samples[result].size(); ++i) {
      const double expected = a.samples[result][i];
      // Random operands may lie outside the domain of a fused function.
      if (!std::isfinite(expected)) continue;
      difference += std::pow(b.samples[result][i] - expected, 2);
      size += expected * expected;
    }
    if (!(difference <= kTolerance * kTolerance * size + 1e-12)) return false;
  }
  return true;
}

// A line for each sound tactic, fastest first: its name, then a tab, its time and its estimate.
std::string measure(const LoweredLayer& layer, const std::vector<const Tactic*>& tactics,
                    Trial& trial, const Reporter& reporter) {
  std::optional<Trial::Outcome> expected;
  std::multimap<double, const Tactic*> by_time;
  for (const Tactic* tactic : tactics) {
    const Trial::Outcome outcome = trial.run(*tactic);
    if (!expected) expected = outcome;
    if (agree(*expected, outcome)) {
      by_time.emplace(outcome.microseconds, tactic);
    } else {
      reporter.warn(
          text("node {}: the tactic \"{}\" gave another result than \"{}\", and is not used",
               layer.description.nodes, tactic->name, tactics[0]->name));
    }
  }
  std::string record;
  for (const auto& [microseconds, tactic] : by_time) {
    record += text("{}\t{:.2f}\t{:.2f}\n", tactic->name, microseconds, tactic->estimate_us);
  }
  return record + layer.description.op + "\n";
}

const Tactic* winner(std::string_view record, const std::vector<const Tactic*>& tactics) {
  const std::string_view name = record.substr(0, record.find('\t'));
  const auto found = std::find_if(tactics.begin(), tactics.end(),
                                  [&](const Tactic* tactic) { return tactic->name == name; });
  return found == tactics.end() ? nullptr : *found;
}

double winning_us(std::string_view record) {
  const std::string_view rest = record.substr(record.find('\t') + 1);
  double microseconds = 0;
  std::from_chars(rest.data(), rest.data() + rest.size(), microseconds);
  return microseconds;
}

}  // namespace

std::vector<const Tactic*> contenders(const Tactics& tactics) {
  constexpr size_t kMostContenders = 13;
  constexpr double kHopeless = 1.6;
  const double limit = best_by_rule(tactics).estimate_us * kHopeless;
  std::vector<const Tactic*> ranked;
  for (const Tactic& tactic : tactics.offered) ranked.push_back(&tactic);
  std::stable_sort(ranked.begin(), ranked.end(), [](const Tactic* a, const Tactic* b) {
    return a->estimate_us < b->estimate_us;
  });
  std::vector<const Tactic*> found = {tactics.offered.data()};
  std::set<std::string_view> families;
  for (const Tactic* tactic : ranked) {
    const bool leads_family = families.insert(tactic->family).second;
    const bool is_near = tactic->estimate_us <= limit && found.size() < kMostContenders;
    if (tactic != found[0] && (leads_family || is_near)) found.push_back(tactic);
  }
  return found;
}

std::vector<const Tactic*> tune(const std::vector<LoweredLayer>& layers, Gpu& gpu,
                                const Setting& setting, KernelLibrary& library,
                                const std::string& cache_folder, const Reporter& reporter) {
  struct Contest {
    size_t layer;
    std::vector<const Tactic*> tactics;
    std::string key;
  };
  const DiskCache cache(cache_folder, "timings");
  std::vector<const Tactic*> chosen;
  std::vector<double> times_us(layers.size());
  std::vector<Contest> open;
  std::vector<const std::string*> sources;
  for (const LoweredLayer& layer : layers) {
    Contest contest{chosen.size(), contenders(layer.tactics)};
    chosen.push_back(contest.tactics[0]);
    if (contest.tactics.size() > 1 || !layer.conditions.empty()) {
      contest.key = key_of(contest.tactics, gpu, setting, library);
      const std::optional<Bytes> record = cache.find(contest.key);
      chosen.back() = record ? winner(record->chars(), contest.tactics) : nullptr;
      if (record) times_us[contest.layer] = winning_us(record->chars());
    }
    for (const Tactic* tactic : contest.tactics) {
      if (chosen.back() != nullptr && chosen.back() != tactic) continue;
      for (const Kernel& kernel : tactic->kernels) sources.push_back(&kernel.source);
    }
    if (chosen.back() == nullptr) open.push_back(std::move(contest));
  }
  library.compile(sources, reporter);

  std::map<std::string, std::string> records;
  for (const Contest& contest : open) {
    reporter.progress("timing tactics", &contest - open.data(), std::ssize(open));
    const LoweredLayer& layer = layers[contest.layer];
    const auto [record, is_new] = records.try_emplace(contest.key);
    if (is_new) {
      Trial trial(gpu, setting, library, layer);
      record->second = measure(layer, contest.tactics, trial, reporter);
      cache.store(contest.key, std::as_bytes(std::span(record->second)));
    }
    chosen[contest.layer] = winner(record->second, contest.tactics);
    times_us[contest.layer] = winning_us(record->second);
  }
  if (!open.empty()) {
    reporter.progress("timing tactics", std::ssize(open), std::ssize(open));
    cache.trim(kMostCacheBytes);
  }
  drop_slower_layers(layers, times_us, chosen);
  return chosen;
}

}  // namespace cuboid::cuda
