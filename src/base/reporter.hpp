#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace cuboid {

// Where the library's messages go. It never prints by itself; any callback may be empty.
struct Reporter {
  enum class Level : uint8_t { kNote, kWarning };

  std::function<void(Level, std::string_view)> on_message;
  // Returns false to cancel. Called on the thread that started the work.
  std::function<bool(std::string_view stage, int64_t done, int64_t total)> on_progress;
  // Takes each entry of a timeline, as JSON.
  std::function<void(std::string_view)> on_result;

  void note(std::string_view message) const;
  void warn(std::string_view message) const;
  void progress(std::string_view stage, int64_t done, int64_t total) const;  // fails if cancelled
};

}  // namespace cuboid
