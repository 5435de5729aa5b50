#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace cuboid {

// The result of `work`, run in a child process. Empty when that crashes, throws, or takes more
// processor time than `most_seconds`. A std::bad_alloc is thrown again here.
std::optional<std::string> run_isolated(const std::function<std::string()>& work,
                                        int64_t most_seconds);

}  // namespace cuboid
