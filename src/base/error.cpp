#include "base/error.hpp"

#include <algorithm>
#include <exception>

#include "base/printable.hpp"

namespace cuboid {
namespace {

// Every line break in its message is our own.
class PrintableError : public Error {
 public:
  using Error::Error;
};

std::string handled_message() {
  if (!std::current_exception()) return "";
  try {
    std::rethrow_exception(std::current_exception());
  } catch (const PrintableError& error) {
    return error.what();
  } catch (...) {
    return "";
  }
}

// Keeps the line breaks of a quoted error, and those that `flat`, which is as long, lacks.
std::string with_own_lines(std::string_view message, std::string flat) {
  if (message.find('\n') == std::string_view::npos) return printable(message);
  const std::string quoted = handled_message();
  if (const size_t at = message.rfind(quoted); at != std::string_view::npos)
    flat.replace(at, quoted.size(), quoted.size(), ' ');
  std::string result;
  size_t start = 0;
  for (size_t i = 0; i < message.size(); ++i) {
    if (message[i] != '\n' || flat[i] == '\n') continue;
    result += printable(message.substr(start, i - start)) + '\n';
    start = i + 1;
  }
  return result + printable(message.substr(start));
}

}  // namespace

std::string printable_message(std::string_view message) {
  return with_own_lines(message, std::string(message));
}

void throw_error(ErrorKind kind, fmt::string_view pattern, fmt::format_args arguments) {
  std::string flat(pattern.begin(), pattern.end());
  std::ranges::replace(flat, '\n', ' ');
  throw PrintableError(
      kind, with_own_lines(format_packed(pattern, arguments), format_packed(flat, arguments)));
}

void fail_with_lines(ErrorKind kind, const std::vector<std::string>& lines) {
  std::vector<std::string> shown;
  for (const std::string& line : lines) shown.push_back(printable(line));
  throw PrintableError(kind, join(shown, "\n"));
}

}  // namespace cuboid
