// The extension module: the C API with the GIL released. The package's Python does the rest.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <string>
#include <utility>

#include "cuboid/cuboid.hpp"

namespace cuboid::python {

namespace nb = nanobind;

// Paths and messages need not be UTF-8, so they cross as bytes.
inline std::string from_bytes(nb::handle bytes) { return nb::cast<nb::bytes>(bytes).c_str(); }
inline nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

// One call of the library, with the options and callbacks of a `cuboid._options.Call`.
class Call {
 public:
  explicit Call(nb::handle call);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // For a job, which this call must outlive.
  Options take_options() { return std::move(options_); }

  // Without the GIL. An exception in a callback, such as Ctrl-C's, cancels the work and is raised.
  template <typename Work>
  auto perform(Work work) {
    try {
      auto result = [&] {
        const nb::gil_scoped_release release;
        return work(options_);
      }();
      if (!raised_) return result;
    } catch (const Error&) {
      if (!raised_) throw;
    }
    std::rethrow_exception(std::exchange(raised_, nullptr));
  }

 private:
  template <typename Callback>
  bool call_back(Callback callback);

  Options options_;
  std::exception_ptr raised_;
};

void define_arrays(nb::module_& module);
void define_commands(nb::module_& module);
void define_engine(nb::module_& module);

}  // namespace cuboid::python
