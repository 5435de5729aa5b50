#include <csignal>
#include <cstdio>

#include "arguments.hpp"
#include "console.hpp"
#include "cuboid/cuboid.hpp"
#include "render.hpp"

namespace cuboid::cli {
namespace {

void connect(Options& options, Console& console, bool quiet) {
  options.on_message([&console, quiet](cuboid_level level, const char* message) {
    if (level == CUBOID_WARNING) {
      console.message("warning", message);
    } else if (!quiet) {
      console.message("note", message);
    }
  });
  if (quiet) return;
  options.on_progress([&console](const char* stage, int64_t done, int64_t total) {
    console.progress(stage, done, total);
    return true;
  });
}

std::string call(const Arguments& arguments, const Options& options) {
  const std::string& model = arguments.model;
  // clang-format off
  switch (arguments.command) {
    case Command::kCheck: return check(model, options);
    case Command::kInspect: return inspect(model, options);
    case Command::kBench: return bench(model, options);
    case Command::kBuild: return build(model, arguments.output, options);
    case Command::kRun: return run(model, arguments.output, options);
    case Command::kSegment: return segment(model, arguments.scans, arguments.output, options);
  }
  // clang-format on
  return "";
}

int execute(const Arguments& arguments, Console& console) {
  Options options;
  try {
    for (const auto& [key, value] : arguments.options) options.set(key, value);
  } catch (const Error& error) {
    console.message("error", error.what());
    return kWrongUsage;
  }
  connect(options, console, arguments.quiet);
  const Outcome outcome = render(arguments, call(arguments, options));
  console.clear();
  if (std::fputs(outcome.text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    console.message("error", "cannot write to standard output");
    return kFailure;
  }
  return outcome.status;
}

}  // namespace
}  // namespace cuboid::cli

int main(int count, char** words) {
  using namespace cuboid::cli;
  // Past a limit on file size, a write should fail and be cleaned up, not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  Console console;
  try {
    const auto parsed = parse_arguments(count, words);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    return execute(std::get<Arguments>(parsed), console);
  } catch (const std::exception& error) {
    console.message("error", error.what());
    return kFailure;
  }
}
