#include "jobs/arrays/bench.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iterator>
#include <numeric>

#include <nlohmann/json.hpp>
#include "builder/builder.hpp"
#include "runtime/context.hpp"
#include "runtime/guessed_size.hpp"
#include "runtime/reports.hpp"

namespace cuboid {
namespace {

constexpr double kTimingMilliseconds = 1000;
constexpr int kFewestRepeats = 5;
constexpr int kMostRepeats = 1000;
constexpr int kMostRepeatsForDuration = 100'000;
constexpr int kCopyRepeats = 3;
constexpr double kBatchMilliseconds = 250;  // between two chances to cancel

FedEngine open_with_random_inputs(const std::string& source, const BuildOptions& options) {
  FedEngine fed{.engine = open_engine(source, options)};
  const Signature& signature = fed.engine->signature;
  const std::vector<int64_t> symbols = guess_symbols(*fed.engine);
  if (symbols != fed.engine->tuning_symbols) {
    options.reporter.note(
        "the inputs' sizes are open, so typical ones are timed; give a shape for others");
  }
  fed.inputs = random_inputs(signature, symbols);
  return fed;
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

double host_milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

double copy_milliseconds(const Engine& engine, const std::function<void()>& copy) {
  if (engine.runs_on_host()) return 0;
  std::vector<double> times;
  for (int i = 0; i < kCopyRepeats; ++i) times.push_back(host_milliseconds(copy));
  return quantile(times, 0.5);
}

// Runs until caches are filled and clocks have risen. Returns the runs, and the time of the last.
std::pair<int, double> warm_up(Context& context, const Bindings& bindings, double milliseconds,
                               const Reporter& reporter) {
  double last = 0;
  double total = 0;
  int runs = 0;
  do {
    reporter.progress("warming up", 0, 0);
    ++runs;
    last = host_milliseconds([&] {
      context.enqueue(bindings, nullptr);
      context.finish(nullptr);
    });
    total += last;
  } while (total < milliseconds);
  return {runs, last};
}

int repeats_for(const BenchOptions& options, double estimate_ms) {
  const double wanted = options.repeats > 0 ? options.repeats
                                            : std::clamp<double>(kTimingMilliseconds / estimate_ms,
                                                                 kFewestRepeats, kMostRepeats);
  const double to_fill = std::ceil(options.duration_ms / estimate_ms);
  return static_cast<int>(std::max(wanted, std::min<double>(to_fill, kMostRepeatsForDuration)));
}

// In batches, so that the caller's callback lies in no timed run.
std::vector<double> time_runs(Device& device, const std::function<void()>& run, int repeats,
                              double estimate_ms, const Reporter& reporter) {
  std::vector<double> times;
  while (std::ssize(times) < repeats) {
    reporter.progress("timing", 0, 0);
    const double left = repeats - static_cast<int>(times.size());
    const auto batch = static_cast<int>(std::clamp(kBatchMilliseconds / estimate_ms, 1.0, left));
    std::ranges::copy(device.time(run, batch), std::back_inserter(times));
  }
  return times;
}

}  // namespace

Json bench(const std::string& source, const std::vector<InputFile>& files,
           const BenchOptions& bench_options, const BuildOptions& options) {
  const FedEngine fed = files.empty() ? open_with_random_inputs(source, options)
                                      : open_with_inputs(source, files, options);
  const Engine& engine = *fed.engine;
  Context context(fed.engine);
  const HostTensors host = context.prepare(fed.inputs);
  const Bindings on_device = context.upload(host.bindings());

  const auto [warm_up_runs, estimate_ms] =
      warm_up(context, on_device, bench_options.warm_up_ms, options.reporter);
  const int repeats = repeats_for(bench_options, estimate_ms);
  const std::function<void()> enqueue = [&] { context.enqueue(on_device, nullptr); };
  std::vector<double> times;
  std::vector<double> enqueue_times;
  enqueue_times.reserve(repeats);
  const double wall_ms = host_milliseconds([&] {
    const auto run = [&] { enqueue_times.push_back(host_milliseconds(enqueue)); };
    times = time_runs(*engine.device, run, repeats, estimate_ms, options.reporter);
  });
  context.finish(nullptr);

  const int64_t weight_bytes = engine.program->weight_bytes();
  const int64_t activation_bytes = context.activation_bytes();
  Json members = placement_json(engine);
  members.update(
      {{"inputs", ports_json(engine.signature.inputs, context.input_extents())},
       {"outputs", ports_json(engine.signature.outputs, context.output_extents())},
       {"repeats", repeats},
       {"median_ms", quantile(times, 0.5)},
       {"mean_ms", std::accumulate(times.begin(), times.end(), 0.0) / repeats},
       {"min_ms", quantile(times, 0)},
       {"p90_ms", quantile(times, 0.9)},
       {"max_ms", quantile(times, 1)},
       {"upload_ms", copy_milliseconds(engine, [&] { context.upload(host.bindings()); })},
       {"download_ms", copy_milliseconds(engine, [&] { context.download(host.bindings()); })},
       {"weight_bytes", weight_bytes},
       {"activation_bytes", activation_bytes},
       {"peak_bytes", weight_bytes + activation_bytes + context.input_and_output_bytes()}});
  if (bench_options.trace) {
    members.update({{"times_ms", times},
                    {"enqueue_times_ms", enqueue_times},
                    {"warm_up_runs", warm_up_runs},
                    {"wall_ms", wall_ms}});
  }
  if (bench_options.profile) {
    members["layers"] = profile_json(context.profile(on_device),
                                     engine.device->peaks(arithmetic_of(engine.precision)));
  }
  return members;
}

}  // namespace cuboid
