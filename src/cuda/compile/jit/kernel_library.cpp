#include "cuda/compile/jit/kernel_library.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "base/hash.hpp"
#include "base/os/machine.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kMostCacheBytes = int64_t{1} << 30;

}  // namespace

KernelLibrary::KernelLibrary(const Compiler& compiler, const std::string& cache_folder, int threads)
    : compiler_(compiler),
      cache_(cache_folder, "kernels"),
      threads_(threads > 0 ? threads : os::usable_cores()) {}

std::string KernelLibrary::key_of(const std::string& source) const {
  std::string content = compiler_.identity() + source;
  for (const KernelHeader& header : headers_of(source)) content += header.text;
  return digest(content);
}

void KernelLibrary::compile(const std::vector<const std::string*>& sources,
                            const Reporter& reporter) {
  std::vector<std::pair<const std::string*, Bytes*>> missing;
  for (const std::string* source : sources) {
    const auto [entry, is_new] = code_.try_emplace(*source);
    if (!is_new) continue;
    if (std::optional<Bytes> cached = cache_.find(key_of(*source))) {
      entry->second = std::move(*cached);
    } else {
      missing.emplace_back(source, &entry->second);
    }
  }
  if (missing.empty()) return;

  const int64_t total = std::ssize(missing);
  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> done = 0;
  const auto work = [&](bool reports) {
    try {
      for (int64_t i = next++; i < total; i = next++) {
        if (reports) reporter.progress("compiling kernels", done, total);
        const auto [source, code] = missing[i];
        *code = compiler_.compile(*source);
        cache_.store(key_of(*source), code->span());
        ++done;
      }
    } catch (...) {
      next = total;  // stops the other threads
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min<int64_t>(threads_, total); ++i)
    helpers.push_back(std::async(std::launch::async, work, false));
  work(true);
  for (std::future<void>& helper : helpers) helper.get();
  reporter.progress("compiling kernels", total, total);
  cache_.trim(kMostCacheBytes);
}

}  // namespace cuboid::cuda
