#include "base/reporter.hpp"

#include "base/error.hpp"
#include "base/printable.hpp"

namespace cuboid {

void Reporter::note(std::string_view message) const {
  if (on_message) on_message(Level::kNote, printable_message(message));
}

void Reporter::warn(std::string_view message) const {
  if (on_message) on_message(Level::kWarning, printable_message(message));
}

void Reporter::progress(std::string_view stage, int64_t done, int64_t total) const {
  if (on_progress && !on_progress(stage, done, total)) {
    fail(ErrorKind::kCancelled, "cancelled ({})", stage);
  }
}

}  // namespace cuboid
