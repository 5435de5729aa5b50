#include <dlfcn.h>
#include <glob.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <sstream>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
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

std::vector<std::string> matches(const std::string& pattern) {
  glob_t found = {};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// A pattern that matches this path alone.
std::string escaped(std::string_view path) {
  std::string pattern;
  for (const char c : path) {
    if (std::string_view("\\*?[").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

// The folder of the library that this code is in.
std::optional<std::string> own_folder() {
  Dl_info place = {};
  if (dladdr(reinterpret_cast<void*>(&own_folder), &place) == 0) return std::nullopt;
  const std::string path = place.dli_fname;
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? std::nullopt : std::optional(path.substr(0, slash));
}

std::vector<std::string> candidate_paths() {
  const Environment environment = Environment::read();
  if (!environment.nvrtc_path.empty()) return {environment.nvrtc_path};
  std::vector<std::string> folders;
  // A wheel puts us in site-packages/cuboid/lib, beside NVIDIA's, in a venv that may be inactive.
  if (const auto folder = own_folder()) folders.push_back(escaped(*folder) + "/../../nvidia/*/lib");
  if (!environment.cuda_folder.empty())
    folders.push_back(escaped(environment.cuda_folder) + "/lib64");
  if (!environment.python_prefix.empty()) {
    folders.push_back(escaped(environment.python_prefix) +
                      "/lib/python*/site-packages/nvidia/*/lib");
    folders.push_back(escaped(environment.python_prefix) + "/lib");
  }
  folders.emplace_back("/usr/local/cuda*/lib64");
  std::vector<std::string> paths;
  for (const char* name :
       {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so.10.2"}) {
    for (const std::string& folder : folders) {
      for (std::string& path : matches(folder + "/" + name)) paths.push_back(std::move(path));
    }
    paths.emplace_back(name);
  }
  return paths;
}

// Libraries stay loaded: NVRTC keeps state that outlives a handle.
std::optional<Library> load(const std::string& path) {
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  // NVRTC opens its builtins by name alone, which finds them in a pip package only once loaded.
  if (const size_t slash = path.rfind('/'); slash != std::string::npos) {
    for (const std::string& builtins :
         matches(escaped(path.substr(0, slash)) + "/libnvrtc-builtins.so.*.*")) {
      dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
  }
  Library library = {};
  bool is_whole = true;
  const auto find = [&]<typename Function>(Function*& slot, const char* name) {
    slot = reinterpret_cast<Function*>(dlsym(handle, name));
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

// NVRTC's front end holds a lock, which leaves work for only five threads. A copy of the library
// has a lock of its own. Returns the original if no copy can be had.
Library copy_of(const Library& original, size_t index) {
  static std::mutex mutex;
  static std::map<std::pair<void*, size_t>, Library> copies;  // the process's, as libraries are
  void* const symbol = reinterpret_cast<void*>(original.compile);
  if (index == 0) return original;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = copies.try_emplace({symbol, index}, original);
  Dl_info place = {};
  if (!is_new || dladdr(symbol, &place) == 0) return entry->second;
  const Bytes content = map_file(place.dli_fname);
  // It stays open, since the loader knows a library by its path.
  const int file = memfd_create("nvrtc", MFD_CLOEXEC);
  if (file >= 0 && write(file, content.data(), content.size()) == std::ssize(content))
    entry->second = load(text("/proc/self/fd/{}", file)).value_or(original);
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

std::unique_ptr<Compiler> find_nvrtc(int capability, int driver_version, bool as_ptx) {
  const std::string named = Environment::read().nvrtc_path;
  std::string unfit =
      named.empty() ? "" : text(" (CUBOID_NVRTC is \"{}\", which does not load as NVRTC)", named);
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
  if (driver_version != 0 && driver_version < 12000) {
    fail(
        ErrorKind::kDevice,
        "building for this GPU needs the NVRTC library of CUDA {0}, and none was found{1}; install "
        "the CUDA {0} toolkit (JetPack has it), or set CUBOID_NVRTC to the library's path",
        driver_version / 1000, unfit);
  }
  const bool wants_12 = capability < 75 || (driver_version != 0 && driver_version < 13000);
  fail(ErrorKind::kDevice,
       "building for a GPU needs NVIDIA's NVRTC library, and none that fits was found{}; run `pip "
       "install {} --upgrade` in an active virtual environment, install the CUDA toolkit, or set "
       "CUBOID_NVRTC to the library's path",
       unfit, wants_12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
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
