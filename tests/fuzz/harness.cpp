// libFuzzer's entry points, and what the fuzzers share.
#include "fuzz/harness.hpp"

#include <sys/time.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>

#include "base/error.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most_size);

namespace cuboid::fuzz {
namespace {

// libFuzzer's own limit counts wall time, which a busy machine runs out of.
constexpr int kMostCpuSeconds = 40;
constexpr std::string_view kOurFault = "internal error, please report it";

void limit_cpu_time(int seconds) {
  std::signal(SIGPROF, [](int) { report_fault("the input takes too long"); });
  const itimerval timer = {.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

struct ScratchFolder {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / text("cuboid-fuzz-{}", getpid());

  ~ScratchFolder() { std::filesystem::remove_all(path); }
};

}  // namespace

// ASan cannot see a read past the end of a mapped file. So the linker's --wrap sends the readers'
// calls of map_file() here.
Bytes real_map_file(const std::string& path) asm("__real_" MAP_FILE_SYMBOL);
Bytes copy_of_file(const std::string& path) asm("__wrap_" MAP_FILE_SYMBOL);
Bytes copy_of_file(const std::string& path) {
  const Bytes mapped = real_map_file(path);
  return Bytes::copy_of(mapped.data(), mapped.size());
}

void report_fault(std::string_view what) {
  std::fprintf(stderr, "FAULT: %.*s\n", static_cast<int>(what.size()), what.data());
  std::abort();
}

// Importers turn errors into text, so the kind of an error does not always tell.
void check_refusal(std::string_view message) {
  if (message.find(kOurFault) != std::string_view::npos) report_fault(message);
}

bool is_refused(const std::function<void()>& work) {
  try {
    work();
    return false;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) report_fault(error.what());
    check_refusal(error.what());
    return true;
  }
}

std::string scratch_file(std::string_view name, std::string_view content) {
  static const ScratchFolder folder;
  const std::filesystem::path path = folder.path / name;
  std::filesystem::create_directories(path.parent_path());
  // Some file systems write a file out to the disk when it is truncated and filled again.
  std::filesystem::remove(path);
  if (!(std::ofstream(path, std::ios::binary) << content << std::flush)) {
    report_fault("a scratch file cannot be written");
  }
  return path;
}

void mutate_bytes(std::string& bytes) {
  constexpr size_t kMostGrowth = 16;
  const size_t size = bytes.size();
  bytes.resize(size + kMostGrowth);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

int64_t telling_integer(int64_t old, Random& random) {
  constexpr std::array kBits = {7, 8, 15, 16, 20, 24, 30, 31, 32, 40, 53, 61, 62, 63, 63, 63};
  const uint64_t nudge = (random() % 3) - 1;
  const uint64_t edge = (uint64_t{1} << kBits[random() % kBits.size()]) + nudge;
  const std::array<uint64_t, 7> choices = {old + nudge, nudge, random() % 20, (random() % 11) - 5,
                                           edge,        edge,  -edge};
  return static_cast<int64_t>(choices[random() % choices.size()]);
}

double telling_real(Random& random) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kSizes = {0.0,
                                 0.5,
                                 1.0,
                                 1.5,
                                 2.0,
                                 1e-40,
                                 1e-9,
                                 4e9,
                                 1e19,
                                 3e38,
                                 Limits::infinity(),
                                 Limits::quiet_NaN()};
  return kSizes[random() % kSizes.size()] * (random() % 4 == 0 ? -1 : 1);
}

}  // namespace cuboid::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cuboid::fuzz;
  const cuboid::Bytes input = cuboid::Bytes::copy_of(data, size);
  // libFuzzer learns the strings that are compared, and refusals quote their input.
  if (input.chars().find(kOurFault) != std::string_view::npos) return 0;
  limit_cpu_time(kMostCpuSeconds);
  is_refused([&] { read(input); });
  limit_cpu_time(0);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most_size,
                                          unsigned seed) {
  cuboid::fuzz::Random random(seed);
  std::string input(reinterpret_cast<const char*>(data), size);
  if (random() % 8 == 0 || !cuboid::fuzz::mutate(input, random) || input.size() > most_size) {
    return LLVMFuzzerMutate(data, size, most_size);
  }
  return input.copy(reinterpret_cast<char*>(data), most_size);
}
