#include "command.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

std::string selftest_text(const Arguments& /*arguments*/, const Json& report) {
  const std::string machine = table({
      {"version", word(report.at("producer"))},
      {"device", word(report.at("device_name")) + ", " + word(report.at("architecture")) + ", " +
                     word(report.at("multiprocessors")) + " multiprocessors"},
      {"CUDA", "driver " + word(report.at("driver_cuda")) + ", NVRTC " + word(report.at("nvrtc"))},
  });
  std::vector<Row> rows = {
      {"ms", "floor", "share %", "error", "result", "layer", "precision", "tactic"}};
  std::string failures;
  size_t wrong = 0;
  for (const Json& test : report.at("tests")) {
    const auto figure = [&](const char* key) { return test.value(key, Json()); };
    const bool is_right = test.at("is_right");
    rows.push_back(
        {fixed(figure("ms"), 3), fixed(figure("floor_ms"), 3), fixed(figure("floor_share"), 0, 100),
         figure("error").is_number() ? brief(figure("error")) : "-", is_right ? "right" : "WRONG",
         word(test.at("layer")), word(test.at("precision")), word(test.at("tactic"))});
    wrong += is_right ? 0 : 1;
    // After one fault the driver refuses all work, so the first says the most.
    if (test.contains("failure") && failures.empty())
      failures = "The first that did not run, " + word(test.at("tactic")) + ": " +
                 word(test.at("failure")) + "\n";
  }
  const std::string total = counted(report.at("tests").size(), "test");
  return machine + "\n" + table(rows, 4) + "\n" + failures +
         (wrong == 0 ? "All " + total + " passed.\n"
                     : std::to_string(wrong) + " of " + total +
                           " failed. Please put this text in a bug report.\n");
}

}  // namespace

std::vector<Command> selftest_commands() {
  return {
      {.name = "selftest",
       .about = "Check and time each kernel family on this GPU",
       .declare =
           [](Flags& flags) {
             flags.value("device", "DEVICE", "cuda (default) or cuda:N")
                 .value("precision", "TYPE", "Only fp32, tf32, fp16 or bf16 (default: all)")
                 .value("threads", "N", "CPU threads to compile with (default: all)");
           },
       .call = [](const Arguments& /*arguments*/, Options& options) { return selftest(options); },
       .text = selftest_text,
       .failed = [](const Json& report) { return report.at("passed") != true; },
       .takes_model = false}};
}

}  // namespace cuboid::cli
