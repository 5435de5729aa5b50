#include "trtexec_reports.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <numeric>
#include <sstream>

#include "../console.hpp"

namespace cuboid::cli {
namespace {

using Times = std::vector<double>;

std::string figure(double value) { return brief(value, 6); }

double sum(const Times& times) { return std::accumulate(times.begin(), times.end(), 0.0); }

std::string statistics(Times times, const std::vector<double>& percentiles) {
  std::ranges::sort(times);
  const size_t count = times.size();
  std::string result = "min = " + figure(times.front()) + " ms, max = " + figure(times.back()) +
                       " ms, mean = " + figure(sum(times) / static_cast<double>(count)) +
                       " ms, median = " + figure((times[(count - 1) / 2] + times[count / 2]) / 2) +
                       " ms";
  for (const double percent : percentiles) {
    const auto rank =
        static_cast<size_t>(std::min(percent, 100.0) / 100 * static_cast<double>(count));
    result += ", percentile(" + figure(percent) +
              "%) = " + figure(times[std::min(rank, count - 1)]) + " ms";
  }
  return result;
}

// The runs laid end to end, since the copies were timed apart.
Json trace_json(const Times& compute, const Times& enqueue, double upload, double download) {
  Json runs = Json::array();
  double start = 0;
  for (size_t i = 0; i < compute.size(); ++i) {
    const double computed = start + upload + compute[i];
    runs.push_back({{"startEnqMs", start},
                    {"endEnqMs", start + enqueue[i]},
                    {"startH2dMs", start},
                    {"endH2dMs", start + upload},
                    {"startComputeMs", start + upload},
                    {"endComputeMs", computed},
                    {"startD2hMs", computed},
                    {"endD2hMs", computed + download},
                    {"h2dMs", upload},
                    {"computeMs", compute[i]},
                    {"d2hMs", download},
                    {"latencyMs", upload + compute[i] + download},
                    {"endToEndMs", upload + compute[i] + download}});
    start = computed + download;
  }
  return runs;
}

}  // namespace

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace) + "\n";
}

void log(char level, const std::string& text) {
  std::array<char, 32> stamp = {};
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  std::strftime(stamp.data(), stamp.size(), "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  std::istringstream lines(printable_lines(text));
  std::FILE* stream = level == 'W' || level == 'E' ? stderr : stdout;
  for (std::string line; std::getline(lines, line);)
    std::fprintf(stream, "[%s] [%c] %s\n", stamp.data(), level, line.c_str());
  std::fflush(stream);
}

void report_times(const Json& report, const TrtexecFlags& flags, OutputFiles& files) {
  const auto compute = report.at("times_ms").get<Times>();
  const auto enqueue = report.at("enqueue_times_ms").get<Times>();
  const bool copies = !flags.has("noDataTransfers");
  const double upload = copies ? report.at("upload_ms").get<double>() : 0;
  const double download = copies ? report.at("download_ms").get<double>() : 0;
  Times latency = compute;
  for (double& time : latency) time += upload + download;
  const double wall_seconds = report.at("wall_ms").get<double>() / 1000;

  log('I', "Warmup completed " + word(report.at("warm_up_runs")) + " queries over " +
               figure(flags.number("warmUp", 200)) + " ms");
  log('I', "Timing trace has " + std::to_string(compute.size()) + " queries over " +
               figure(wall_seconds) + " s");
  log('I', "=== Trace details ===");
  const auto group = static_cast<ptrdiff_t>(std::clamp(flags.number("avgRuns", 10), 1.0, 1e9));
  for (ptrdiff_t first = 0; first + group <= std::ssize(compute); first += group) {
    const auto mean = [&](const Times& times) {
      return figure(sum({times.begin() + first, times.begin() + first + group}) /
                    static_cast<double>(group));
    };
    log('I', "Average on " + std::to_string(group) + " runs - GPU latency: " + mean(compute) +
                 " ms - Host latency: " + mean(latency) + " ms (enqueue " + mean(enqueue) + " ms)");
  }
  const std::vector<double> percentiles = flags.numbers("percentile", {90, 95, 99});
  log('I', "=== Performance summary ===");
  log('I', "Throughput: " + figure(static_cast<double>(compute.size()) / wall_seconds) + " qps");
  log('I', "Latency: " + statistics(latency, percentiles));
  log('I', "Enqueue Time: " + statistics(enqueue, percentiles));
  log('I', "H2D Latency: " + statistics({upload}, percentiles));
  log('I', "GPU Compute Time: " + statistics(compute, percentiles));
  log('I', "D2H Latency: " + statistics({download}, percentiles));
  log('I', "Total Host Walltime: " + figure(wall_seconds) + " s");
  log('I', "Total GPU Compute Time: " + figure(sum(compute) / 1000) + " s");
  if (report.at("device") == "cpu") log('W', "These are the CPU's times, under trtexec's labels");
  if (flags.has("exportTimes"))
    files.write(flags.text("exportTimes"),
                json_text(trace_json(compute, enqueue, upload, download)));
}

void report_profile(const Json& report, const TrtexecFlags& flags, OutputFiles& files) {
  if (!report.contains("layers")) return;
  const auto runs = report.at("repeats").get<double>();
  double total = 0;
  for (const Json& layer : report.at("layers")) total += layer.at("ms").get<double>();
  Json exported = Json::array({{{"count", report.at("repeats")}}});
  std::vector<Row> rows = {{"Time(ms)", "Avg.(ms)", "Median(ms)", "Time(%)", "Layer"}};
  for (const Json& layer : report.at("layers")) {
    const auto each = layer.at("ms").get<double>();
    const double percent = total > 0 ? 100 * each / total : 0;
    exported.push_back({{"name", layer.at("nodes")},
                        {"timeMs", each * runs},
                        {"averageMs", each},
                        {"medianMs", each},
                        {"percentage", percent}});
    rows.push_back({fixed(each * runs, 2), fixed(each, 4), fixed(each, 4), fixed(percent, 1),
                    word(layer.at("nodes"))});
  }
  rows.push_back({fixed(total * runs, 2), fixed(total, 4), fixed(total, 4), "100.0", "Total"});
  if (flags.has("dumpProfile"))
    log('I', "=== Profile (" + word(report.at("repeats")) + " iterations ) ===\n" + table(rows, 4));
  if (flags.has("exportProfile")) files.write(flags.text("exportProfile"), json_text(exported));
}

void report_layers(const Json& layers, const TrtexecFlags& flags, OutputFiles& files) {
  Json exported = Json::array();
  if (flags.has("dumpLayerInfo") || flags.has("verbose")) log('I', "Layer Information:");
  for (const Json& layer : layers) {
    exported.push_back({{"Name", layer.at("nodes")},
                        {"LayerType", layer.at("op")},
                        {"TacticName", layer.at("tactic")}});
    if (!flags.has("dumpLayerInfo") && !flags.has("verbose")) continue;
    log(flags.has("dumpLayerInfo") ? 'I' : 'V', "Name: " + word(layer.at("nodes")) +
                                                    ", LayerType: " + word(layer.at("op")) +
                                                    ", TacticName: " + word(layer.at("tactic")));
  }
  if (flags.has("exportLayerInfo"))
    files.write(flags.text("exportLayerInfo"), json_text({{"Layers", exported}}));
}

}  // namespace cuboid::cli
