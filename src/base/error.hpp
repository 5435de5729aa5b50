#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/text.hpp"

namespace cuboid {

enum class ErrorKind : uint8_t {
  kInvalid,      // a file, shape or argument is wrong
  kUnsupported,  // valid, but cuboid cannot do it
  kIo,
  kDevice,  // the driver, the GPU or NVRTC
  kOutOfMemory,
  kCancelled,
  kInternal,  // our own bug
};

// Says where, what was found, what was expected and what to try.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<const Args&...> pattern,
                       const Args&... arguments) {
  throw_error(kind, pattern, fmt::make_format_args(arguments...));
}

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw_error(ErrorKind::kInvalid, pattern, fmt::make_format_args(arguments...));
}

// Guards an invariant of our own, in every build type. Bad input uses fail().
inline void expect(bool holds, const char* invariant) {
  if (!holds) fail(ErrorKind::kInternal, "internal error, please report it: {}", invariant);
}

}  // namespace cuboid
