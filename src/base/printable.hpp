#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

// Names come from users' files, and must not add lines to a message or steer a terminal. fail() and
// the Reporter see to that, so their callers need none of this.
namespace cuboid {

// Control characters, marks of direction and bytes that are not UTF-8 become \n, \x1b, \u202e.
std::string printable(std::string_view value);

// The same, but where it quotes the Error that is being handled, that one keeps its lines.
std::string printable_message(std::string_view message);

// A line break in an argument of fail() becomes \n. This is for a list or a log.
[[noreturn]] void fail_with_lines(ErrorKind kind, const std::vector<std::string>& lines);

}  // namespace cuboid
