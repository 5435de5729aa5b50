// The commands, from files to files. Each returns its JSON report.
#include "native.hpp"

namespace cuboid::python {
namespace {

template <typename Command, typename... Paths>
nb::bytes report(Command command, nb::handle call, const Paths&... paths) {
  return to_bytes(
      Call(call).perform([&](const Options& options) { return command(paths..., options); }));
}

template <auto Command>
nb::bytes on_model(nb::handle model, nb::handle call) {
  return report(Command, call, from_bytes(model));
}

template <auto Command>
nb::bytes on_model_and_file(nb::handle model, nb::handle file, nb::handle call) {
  return report(Command, call, from_bytes(model), from_bytes(file));
}

nb::bytes segment_scans(nb::handle model, nb::handle scans, nb::handle output, nb::handle call) {
  std::vector<std::string> paths;
  for (const nb::handle scan : scans) paths.push_back(from_bytes(scan));
  return report(segment, call, from_bytes(model), paths, from_bytes(output));
}

}  // namespace

void define_commands(nb::module_& module) {
  module.def("check_options", [](nb::handle call) { const Call checked(call); });
  module.def("check", on_model<check>);
  module.def("inspect", on_model<inspect>);
  module.def("bench", on_model<bench>);
  module.def("build", on_model_and_file<build>);
  module.def("segment", segment_scans);
}

}  // namespace cuboid::python
