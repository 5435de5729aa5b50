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

// The engine file's bytes, and the report.
nb::tuple build_bytes(nb::handle model, nb::handle call) {
  const BuiltEngine built = Call(call).perform([path = from_bytes(model)](const Options& options) {
    return build_to_memory(path, options);
  });
  return nb::make_tuple(nb::bytes(built.data.get(), built.size), to_bytes(built.report));
}

std::vector<std::string> paths_in(nb::handle list) {
  std::vector<std::string> paths;
  for (const nb::handle path : list) paths.push_back(from_bytes(path));
  return paths;
}

class LoadedJob {
 public:
  LoadedJob(nb::handle model, nb::handle call)
      : owner_(nb::borrow(call)), call_(call), job_(from_bytes(model), call_.take_options()) {}

  nb::bytes segment(nb::handle scans, nb::handle output) {
    const std::vector<std::string> paths = paths_in(scans);
    return to_bytes(call_.perform(
        [&, file = from_bytes(output)](const Options&) { return job_.segment(paths, file); }));
  }

  nb::bytes classify(nb::handle video) {
    return to_bytes(call_.perform(
        [&, file = from_bytes(video)](const Options&) { return job_.classify(file); }));
  }

  nb::bytes classify_each(nb::handle videos) {
    return to_bytes(call_.perform(
        [&, paths = paths_in(videos)](const Options&) { return job_.classify_each(paths); }));
  }

 private:
  nb::object owner_;  // of the callbacks
  Call call_;
  Job job_;
};

}  // namespace

void define_commands(nb::module_& module) {
  module.def("check_options", [](nb::handle call) { const Call checked(call); });
  module.def("check", on_model<check>);
  module.def("inspect", on_model<inspect>);
  module.def("bench", on_model<bench>);
  module.def("compare", on_model<compare>);
  module.def("export", on_model_and_file<export_model>);
  module.def("build", on_model_and_file<build>);
  module.def("build_bytes", build_bytes);
  nb::class_<LoadedJob>(module, "Job")
      .def(nb::init<nb::handle, nb::handle>())
      .def("segment", &LoadedJob::segment)
      .def("classify", &LoadedJob::classify)
      .def("classify_each", &LoadedJob::classify_each);
}

}  // namespace cuboid::python
