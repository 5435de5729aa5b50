#include "base/error.hpp"

namespace cuboid {

void throw_error(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(kind, format_packed(pattern, arguments));
}

}  // namespace cuboid
