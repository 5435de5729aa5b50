#include "native.hpp"

namespace cuboid::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object make = nb::module_::import_("cuboid._errors").attr("error_for");
    const nb::object raised = make(static_cast<int>(error.status()), to_bytes(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

template <typename Callback>
bool Call::call_back(Callback callback) {
  const nb::gil_scoped_acquire acquire;
  if (raised_) return false;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    callback();
  } catch (...) {
    raised_ = std::current_exception();
  }
  return !raised_;
}

Call::Call(nb::handle call) {
  for (const nb::handle pair : call.attr("pairs")) {
    options_.set(from_bytes(pair[0]), from_bytes(pair[1]));
  }
  for (const nb::handle file : call.attr("held")) {
    const auto content = nb::cast<nb::bytes>(file[1]);
    options_.hold_file(from_bytes(file[0]), content.data(), content.size());
  }
  options_.on_message([this, call](cuboid_level level, const char* message) {
    call_back([&] { call.attr("on_message")(level == CUBOID_WARNING, to_bytes(message)); });
  });
  options_.on_progress([this, call](const char* stage, int64_t done, int64_t total) {
    return call_back([&] { call.attr("on_progress")(to_bytes(stage), done, total); });
  });
  if (call.attr("on_result").is_none()) return;
  options_.on_result([this, call](const char* result) {
    call_back([&] { call.attr("on_result")(to_bytes(result)); });
  });
}

}  // namespace cuboid::python

NB_MODULE(_native, module) {
  using namespace cuboid::python;
  nb::set_leak_warnings(false);  // an engine may well live until the process ends
  nb::register_exception_translator(translate);
  module.attr("version") = cuboid_version();
  define_arrays(module);
  define_commands(module);
  define_engine(module);
}
