#include <csignal>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "arguments.hpp"
#include "command.hpp"
#include "console.hpp"
#include "cuboid/cuboid.hpp"
#include "medical/tools.hpp"
#include "tensorrt/tools.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

int execute(const Arguments& arguments) {
  Console console;
  Options options;
  try {
    for (const auto& [key, value] : arguments.options) options.set(key, value);
  } catch (const Error& error) {
    console.message("error", error.what());
    return kWrongUsage;
  }
  console.listen_to(options, arguments.quiet);
  const Command& command = *arguments.command;
  // A timeline is printed as it comes. As JSON it opens the object that the report then closes.
  bool has_results = false;
  options.on_result([&](const char* result) {
    const std::string opening = std::exchange(has_results, true) ? ",\n" : "{\"timeline\": [\n";
    console.clear();
    std::fputs((arguments.json ? opening + result
                               : printable_lines(command.result_text(Json::parse(result))))
                   .c_str(),
               stdout);
    std::fflush(stdout);
  });
  std::string report = command.call(arguments, options);
  const Json parsed = Json::parse(report);
  if (has_results) report.replace(0, 1, "\n], ");
  const std::string text =
      arguments.json ? report + "\n" : printable_lines(command.text(arguments, parsed));
  console.clear();
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    console.message("error", "cannot write to standard output");
    return kFailure;
  }
  return command.failed != nullptr && command.failed(parsed) ? kFailure : kSuccess;
}

}  // namespace
}  // namespace cuboid::cli

int main(int count, char** words) {
  using namespace cuboid::cli;
  // Past a limit on file size, a write should fail and be cleaned up, not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    // Other tools' names are commands too, and are also reached through a link of their name.
    for (int first = 0; first < std::min(count, 2); ++first) {
      const std::string tool =
          first == 0 ? std::filesystem::path(words[0]).filename().string() : words[1];
      const std::vector<std::string> rest(words + first + 1, words + count);
      if (tool == "trtexec") return trtexec(words[first], rest);
      if (tool == "onnx2trt") return onnx2trt(rest);
      if (const auto status = run_medical_tool(tool, rest, execute)) return *status;
    }
    const auto parsed = parse_arguments(count, words);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    return execute(std::get<Arguments>(parsed));
  } catch (const std::exception& error) {
    Console().message("error", message_of(error));
    return kFailure;
  }
}
