#include "base/os/machine.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

namespace cuboid::os {
namespace {

// Empty for a missing file, and for "max" and -1, which both mean no limit.
std::optional<double> read_number(const std::string& path, int position = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= position; ++i) file >> value;
  if (!file || value <= 0) return std::nullopt;
  return static_cast<double>(value);
}

void tighten(std::optional<double>& limit, std::optional<double> amount,
             std::optional<double> unit = 1) {
  if (amount && unit) limit = std::min(limit.value_or(HUGE_VAL), *amount / *unit);
}

// The files of both versions of the interface; a folder has only those of one.
void read_folder(const std::string& folder, GroupLimits& limits) {
  tighten(limits.processors, read_number(folder + "/cpu.max"), read_number(folder + "/cpu.max", 1));
  tighten(limits.processors, read_number(folder + "/cpu.cfs_quota_us"),
          read_number(folder + "/cpu.cfs_period_us"));
  tighten(limits.memory_bytes, read_number(folder + "/memory.max"));
  tighten(limits.memory_bytes, read_number(folder + "/memory.limit_in_bytes"));
}

}  // namespace

GroupLimits read_group_limits(const std::string& root) {
  GroupLimits limits;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "number:controllers:path", with no controllers in version 2.
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const std::string listed = "," + controllers + ",";
    if (!controllers.empty() && listed.find(",cpu,") == std::string::npos &&
        listed.find(",memory,") == std::string::npos) {
      continue;
    }
    const std::string mount = root + "/sys/fs/cgroup/" + controllers;
    std::string path = line.substr(second + 1);
    for (; path.starts_with('/'); path.resize(path.rfind('/'))) read_folder(mount + path, limits);
    read_folder(mount, limits);
  }
  return limits;
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

int usable_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

bool has_arm_dot_product() {
#ifdef __aarch64__
  constexpr uint64_t kDotProduct = 1 << 20;  // HWCAP_ASIMDDP, which old headers lack
  return (getauxval(AT_HWCAP) & kDotProduct) != 0;
#else
  return false;
#endif
}

int64_t available_memory_bytes() {
  const auto page = static_cast<double>(sysconf(_SC_PAGESIZE));
  double available = static_cast<double>(sysconf(_SC_AVPHYS_PAGES)) * page;
  std::ifstream file("/proc/meminfo");
  for (std::string word; file >> word;) {
    if (word == "MemAvailable:" && file >> available) available *= 1024;
  }
  const double resident = read_number("/proc/self/statm", 1).value_or(0) * page;
  const double allowed = read_group_limits().memory_bytes.value_or(HUGE_VAL) - resident;
  return static_cast<int64_t>(std::clamp(allowed, 0.0, available));
}

std::optional<double> most_memory_bytes() {
  struct sysinfo memory{};
  if (sysinfo(&memory) != 0) return std::nullopt;
  const double installed = static_cast<double>(memory.totalram) * memory.mem_unit;
  const double swap = static_cast<double>(memory.totalswap) * memory.mem_unit;
  return std::min(installed, read_group_limits().memory_bytes.value_or(installed)) + swap;
}

int64_t process_id() { return getpid(); }

void call_before_fork(void (*function)()) { pthread_atfork(function, nullptr, nullptr); }

std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return local;
}

}  // namespace cuboid::os
