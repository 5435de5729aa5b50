#include <algorithm>
#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/os/libraries.hpp"
#include "base/os/paths.hpp"
#include "base/printable.hpp"
#include "cuda/compile/jit/compiler.hpp"
#include "cuda/exec/gpu.hpp"

namespace cuboid::cuda {
namespace {

struct Library {
  int (*version)(int* major, int* minor);
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int option_count, const char* const* options);
  int (*log_size)(void* program, size_t* size);
  int (*log)(void* program, char* text);
  int (*ptx_size)(void* program, size_t* size);
  int (*ptx)(void* program, void* bytes);
  // These came with CUDA 11.2, and are null before.
  int (*architecture_count)(int* count);
  int (*architectures)(int* list);
  int (*cubin_size)(void* program, size_t* size);
  int (*cubin)(void* program, void* bytes);
};

std::string folder_of(const std::string& path) {
  return std::filesystem::path(path).parent_path().string();
}

std::vector<std::string> candidate_paths() {
  const Environment environment = Environment::read();
  if (!environment.nvrtc_path.empty()) return {environment.nvrtc_path};
  const std::string own = folder_of(os::own_file());
  // A wheel puts us in site-packages/cuboid/lib, beside NVIDIA's, in a venv that may be inactive.
  const std::vector<std::pair<std::string, std::string>> places = {
      {own, "../../nvidia/*/lib"},
      {own, "nvidia/*/lib"},
      {environment.cuda_folder, "lib64"},
      {environment.python_prefix, "lib/python*/site-packages/nvidia/*/lib"},
      {environment.python_prefix, "lib"},
      {"/usr/local", "cuda*/lib64"}};
  std::vector<std::string> paths;
  for (const char* name :
       {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so.10.2"}) {
    for (const auto& [folder, pattern] : places) {
      if (!folder.empty())
        std::ranges::move(os::matches(folder, pattern + "/" + name), std::back_inserter(paths));
    }
    paths.emplace_back(name);
  }
  return paths;
}

std::optional<Library> functions_of(const os::Library& code) {
  Library library = {};
  bool is_whole = true;
  const auto find = [&]<typename Function>(Function*& slot, const char* name) {
    slot = code.find<Function>(name);
    is_whole &= slot != nullptr;
  };
  find(library.version, "nvrtcVersion");
  find(library.create, "nvrtcCreateProgram");
  find(library.destroy, "nvrtcDestroyProgram");
  find(library.compile, "nvrtcCompileProgram");
  find(library.log_size, "nvrtcGetProgramLogSize");
  find(library.log, "nvrtcGetProgramLog");
  find(library.ptx_size, "nvrtcGetPTXSize");
  find(library.ptx, "nvrtcGetPTX");
  if (!is_whole) return std::nullopt;
  find(library.architecture_count, "nvrtcGetNumSupportedArchs");
  find(library.architectures, "nvrtcGetSupportedArchs");
  find(library.cubin_size, "nvrtcGetCUBINSize");
  find(library.cubin, "nvrtcGetCUBIN");
  if (!is_whole) library.cubin = nullptr;
  return library;
}

std::optional<Library> load(const std::string& file) {
  std::optional<Library> library = functions_of(os::Library(file));
  if (!library) return std::nullopt;
  // NVRTC opens its builtins by name alone, which finds them in its own folder only once loaded.
  const std::string name = "libnvrtc-builtins.so";
  const std::string folder = folder_of(os::file_holding(reinterpret_cast<void*>(library->compile)));
  for (const std::string& path : os::matches(folder, name + ".*.*")) {
    const os::Library builtins(path);
    if (library->cubin == nullptr) os::Library::load_as(path, name);  // 10.2 names no version
  }
  return library;
}

// NVRTC's front end holds a lock, which leaves work for only five threads. A copy of the library
// has a lock of its own. Returns the original if no copy can be had.
Library copy_of(const Library& original, size_t index) {
  static std::mutex mutex;
  static std::map<std::pair<void*, size_t>, Library> copies;  // the process's, as libraries are
  void* const symbol = reinterpret_cast<void*>(original.compile);
  if (index == 0) return original;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = copies.try_emplace({symbol, index}, original);
  if (!is_new) return entry->second;
  if (const auto copy = os::Library::copy_of(os::file_holding(symbol)))
    entry->second = functions_of(*copy).value_or(original);
  return entry->second;
}

class Nvrtc final : public Compiler {
 public:
  Nvrtc(const Library& library, int capability, bool as_ptx)
      : library_(library), capability_(capability), gives_ptx_(as_ptx || library.cubin == nullptr) {
    int major = 0;
    int minor = 0;
    library.version(&major, &minor);
    version_ = (1000 * major) + (10 * minor);
    // NVRTC 10.2 knows the Jetsons only on Arm, but PTX for an earlier GPU runs on
    // them.
    if (library.cubin == nullptr && capability < 75)
      capability_ = capability == kJetsonNano ? 52 : capability / 10 * 10;
  }

  bool knows_architecture() const {
    constexpr int kFirstWithWgmma = 12000;
    if (library_.cubin == nullptr) return capability_ <= 75;
    int count = 0;
    library_.architecture_count(&count);
    std::vector<int> known(count);
    library_.architectures(known.data());
    return std::count(known.begin(), known.end(), capability_) > 0 &&
           (!typical_device(capability_).features.wgmma || version_ >= kFirstWithWgmma);
  }

  std::string identity() const override {
    return text("nvrtc {} {}", version_, join(options(), " "));
  }
  int cuda_version() const override { return version_; }

  Bytes compile(const std::string& source) const override {
    constexpr size_t kThreadsPerCopy = 4;
    constexpr size_t kMostCopies = 6;
    const std::unique_ptr<std::atomic<size_t>, void (*)(std::atomic<size_t>*)> count(
        &running_, [](std::atomic<size_t>* running) { --*running; });
    static std::mutex old_library;  // NVRTC 10.2 is called by one thread at a time
    const auto turn =
        library_.cubin == nullptr ? std::unique_lock(old_library) : std::unique_lock<std::mutex>();
    const Library library =
        turn ? library_
             : copy_of(library_,
                       started_++ % std::min((running_++ / kThreadsPerCopy) + 1, kMostCopies));
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const KernelHeader& header : headers_of(source)) {
      names.push_back(header.name);
      texts.push_back(header.text);
    }
    void* program = nullptr;
    expect(library.create(&program, source.c_str(), "layer.cu", static_cast<int>(names.size()),
                          texts.data(), names.data()) == 0,
           "NVRTC takes a program");
    const std::unique_ptr<void*, int (*)(void**)> owner(&program, library.destroy);
    const std::vector<std::string> flags = options();
    std::vector<const char*> arguments;
    for (const std::string& flag : flags) arguments.push_back(flag.c_str());
    size_t size = 0;
    if (library.compile(program, static_cast<int>(arguments.size()), arguments.data()) != 0) {
      library.log_size(program, &size);
      std::string log(size + 1, '\0');
      library.log(program, log.data());
      if (log.find("builtins") != std::string::npos) {
        fail(ErrorKind::kDevice,
             "NVRTC cannot load libnvrtc-builtins, its other half; put NVRTC's folder first in "
             "LD_LIBRARY_PATH");
      }
      const bool is_plugin = source.starts_with(kPluginPreamble);
      std::vector<std::string> lines = {
          is_plugin ? "the CUDA code of a plugin does not compile:"
                    : "NVRTC could not compile a kernel; please report this:"};
      std::istringstream stream(log.c_str());
      for (std::string line; std::getline(stream, line);) lines.push_back(line);
      fail_with_lines(is_plugin ? ErrorKind::kInvalid : ErrorKind::kInternal, lines);
    }
    (gives_ptx_ ? library.ptx_size : library.cubin_size)(program, &size);
    std::vector<std::byte> code(size);
    (gives_ptx_ ? library.ptx : library.cubin)(program, code.data());
    return Bytes(std::move(code));
  }

 private:
  std::vector<std::string> options() const {
    const DeviceSpec device = typical_device(capability_);
    const bool is_portable = device.mma_operands.empty() || version_ < kFirstWithCpp17;
    return {text("--gpu-architecture={}_{}{}", gives_ptx_ ? "compute" : "sm", capability_,
                 device.features.wgmma && !gives_ptx_ ? "a" : ""),
            is_portable ? "--std=c++14" : "--std=c++17", "--device-as-default-execution-space",
            "--disable-warnings"};
  }

  Library library_;
  int capability_;
  bool gives_ptx_;
  int version_ = 0;
  mutable std::atomic<size_t> started_ = 0;
  mutable std::atomic<size_t> running_ = 0;
};

std::string how_to_get_nvrtc(int capability, int driver_version) {
  const int newest = driver_version == 0 ? 13 : driver_version / 1000;
  if (newest < 11)
    return "install the CUDA 10.2 toolkit (on a Jetson, `sudo apt-get install cuda-nvrtc-10-2`)";
  // Those of Orin and Xavier, whose drivers pip's packages do not suit.
  if (capability == 72 || capability == 87) return "run `sudo apt-get install nvidia-jetpack`";
  const char* package = newest == 11                      ? "nvidia-cuda-nvrtc-cu11"
                        : newest == 12 || capability < 75 ? "nvidia-cuda-nvrtc-cu12"
                                                          : "nvidia-cuda-nvrtc";
  // Outside any environment of Python's, it goes beside our library.
  const std::string own = folder_of(os::own_file());
  const bool is_in_python =
      !Environment::read().python_prefix.empty() || os::exists(own + "/../__init__.py");
  return text("run `pip install {} --upgrade{}`", package,
              is_in_python ? "" : text(" --target \"{}\"", os::resolved(own)));
}

std::unique_ptr<Compiler> find_nvrtc(int capability, int driver_version, bool as_ptx) {
  std::string unfit;
  for (const std::string& path : candidate_paths()) {
    const std::optional<Library> library = load(path);
    if (!library) continue;
    auto compiler = std::make_unique<Nvrtc>(*library, capability, as_ptx);
    if (!compiler->knows_architecture()) {
      unfit = text(" ({} does not know sm_{})", path, capability);
    } else if (driver_version != 0 && compiler->cuda_version() / 1000 > driver_version / 1000) {
      unfit = text(" ({} is newer than the driver)", path);
    } else {
      return compiler;
    }
  }
  if (const std::string named = Environment::read().nvrtc_path; !named.empty()) {
    fail(ErrorKind::kDevice,
         "building for a GPU needs NVIDIA's NVRTC library, and CUBOID_NVRTC is \"{}\", which does "
         "not {}; correct it, or run `unset CUBOID_NVRTC`",
         named, unfit.empty() ? "load as NVRTC" : "fit" + unfit);
  }
  fail(
      ErrorKind::kDevice,
      "building for a GPU needs NVIDIA's NVRTC library, and none that fits was found{}; {}, or set "
      "CUBOID_NVRTC to the library's path",
      unfit, how_to_get_nvrtc(capability, driver_version));
}

}  // namespace

std::unique_ptr<Compiler> open_nvrtc(int capability, int driver_version) {
  return find_nvrtc(
      capability,
      driver_version == 0 && capability == kJetsonNano ? kJetsonNanoDriver : driver_version, false);
}

// A GPU that acts as another runs that one's PTX, or, for a later one, the newest that it can.
std::unique_ptr<Compiler> open_nvrtc(const Gpu& gpu) {
  return find_nvrtc(std::min(gpu.capability(), gpu.real_capability()), gpu.driver_version(),
                    gpu.capability() != gpu.real_capability());
}

}  // namespace cuboid::cuda
