#include "command.hpp"
#include "text.hpp"

namespace cuboid::cli {
namespace {

std::string check_text(const Arguments& /*arguments*/, const Json& report) {
  std::string result = table(file_rows(report)) + "\n";
  const Json& problems = report.at("problems");
  if (problems.empty()) return result + "Every node is supported.\n";
  for (const Json& problem : problems) {
    result += "node \"" + word(problem.at("node")) + "\" (" + word(problem.at("op")) + ")\n";
    std::vector<Row> rows = {{"  inputs", joined(problem.at("input_types"), ", ")},
                             {"  problem", word(problem.at("reason"))},
                             {"  try", word(problem.at("advice"))}};
    std::erase_if(rows, [](const Row& row) { return row[1].empty(); });
    result += table(rows) + "\n";
  }
  return result + counted(problems.size(), "node") + " cannot be imported.\n";
}

}  // namespace

std::vector<Command> model_commands() {
  const Command check_command{
      .name = "check",
      .about = "List every node that cuboid cannot run",
      .declare = [](Flags& /*flags*/) {},
      .call = [](const Arguments& arguments,
                 Options& options) { return check(arguments.model, options); },
      .text = check_text,
      .failed = [](const Json& report) { return !report.value("supported", true); }};
  return {check_command};
}

}  // namespace cuboid::cli
