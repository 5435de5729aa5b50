#include "builder/plan_cache.hpp"

#include <cstring>
#include <filesystem>

#include "base/disk_cache.hpp"
#include "base/environment.hpp"
#include "base/hash.hpp"
#include "base/os/libraries.hpp"
#include "cpu/machine.hpp"
#include "cpu/parallel.hpp"
#include "cuda/compile/jit/compiler.hpp"
#include "cuda/exec/gpu.hpp"
#include "runtime/ports.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

constexpr const char* kKind = "plans";
constexpr int64_t kMostCacheBytes = int64_t{4} << 30;

// An entry is the payload, which must be aligned, then the description, and then this.
struct Trailer {
  uint32_t description_bytes;
  uint32_t precision;
};

// Plans hold weights, which the others who share a cache may have no right to read.
DiskCache private_cache() {
  const std::string root = Environment::read().cache_folder;
  const DiskCache cache(root, kKind);
  std::error_code error;
  if (!root.empty()) fs::permissions(fs::path(root) / kKind, fs::perms::owner_all, error);
  return error ? DiskCache("", kKind) : cache;
}

// Any change to cuboid may change a plan.
std::string library_stamp() { return file_stamp(os::own_file()); }

std::string key_of(const Source& source, const cuda::Gpu& gpu, const BuildOptions& options) {
  const EngineFile& file = source.file;
  const StoredGraph graph = store_graph(*source.graph);
  std::string content =
      text("{} {}|{} {}|{}|{} {} {}|{} {}|{}|", CUBOID_VERSION, library_stamp(), gpu.name(),
           gpu.multiprocessors(), cuda::open_nvrtc(gpu)->identity(),
           file.precision.named ? name_of(*file.precision.named) : "", file.precision.allows_tf32,
           options.tune, ports_text(file.signature, file.signature.inputs),
           ports_text(file.signature, file.signature.outputs), to_text(file.tuning_symbols));
  content += graph.description.chars();
  std::vector<uint64_t> sums(graph.weights.size());
  cpu::parallel_for(options.threads > 0 ? options.threads : cpu::default_thread_count(),
                    std::ssize(sums), 1,
                    [&](int64_t i, int64_t, int) { sums[i] = checksum(graph.weights[i].span()); });
  for (const uint64_t sum : sums) content += text(" {}", sum);
  return digest(content);
}

std::vector<std::byte> entry_of(const StoredPlan& plan) {
  const Trailer trailer = {static_cast<uint32_t>(plan.description.size()),
                           static_cast<uint32_t>(plan.precision)};
  const std::array parts = {plan.payload.span(), plan.description.span(),
                            std::as_bytes(std::span(&trailer, 1))};
  std::vector<std::byte> entry;
  entry.reserve(parts[0].size() + parts[1].size() + parts[2].size());
  for (const auto part : parts) entry.insert(entry.end(), part.begin(), part.end());
  return entry;
}

StoredPlan plan_of(const Bytes& entry, const cuda::Gpu& gpu) {
  Trailer trailer{};
  const size_t end = entry.size() - sizeof trailer;
  std::memcpy(&trailer, entry.slice(end, sizeof trailer).data(), sizeof trailer);
  const Bytes description = entry.slice(end - trailer.description_bytes, trailer.description_bytes);
  return {.backend = "cuda",
          .architecture = text("sm_{}", gpu.capability()),
          .description = Bytes::copy_of(description.data(), description.size()),
          .payload = entry.slice(0, end - description.size()),
          .precision = static_cast<Precision>(trailer.precision)};
}

}  // namespace

StoredPlan cached_plan(const Source& source, const Device& gpu, const BuildOptions& options,
                       const std::function<StoredPlan()>& lower) {
  const auto& own = dynamic_cast<const cuda::Gpu&>(gpu);
  const DiskCache cache = private_cache();
  const std::string key = key_of(source, own, options);
  if (const std::optional<Bytes> entry = cache.find(key)) return plan_of(*entry, own);
  StoredPlan plan = lower();
  cache.store(key, entry_of(plan));
  cache.trim(kMostCacheBytes);
  return plan;
}

}  // namespace cuboid
