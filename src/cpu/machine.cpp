#include "cpu/machine.hpp"

#include <omp.h>

#include <algorithm>

#include "base/error.hpp"

namespace cuboid::cpu {

int default_thread_count() {
  const int threads = std::min(omp_get_num_procs(), omp_get_max_threads());
  // Rounded down: a thread that the quota stops keeps all the others waiting.
  const double quota = os::read_group_limits().processors.value_or(threads);
  return static_cast<int>(std::clamp<double>(quota, 1, threads));
}

void require_memory(double bytes, std::string_view purpose) {
  constexpr double kAlwaysFineBytes = 16 << 20;  // spares small requests the reading of files
  if (bytes <= kAlwaysFineBytes) return;
  const double usable = os::most_memory_bytes().value_or(bytes);
  if (bytes > usable) {
    fail(
        ErrorKind::kOutOfMemory,
        "out of memory: {} is needed for {}, but this process may use only {}; try a smaller input",
        byte_size_text(bytes), purpose, byte_size_text(usable));
  }
}

}  // namespace cuboid::cpu
