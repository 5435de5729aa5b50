#include "base/os/gpu_driver.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/os/paths.hpp"
#include "base/text.hpp"

namespace cuboid::os {
namespace {

// CUDA's names for these start with CUDA_ERROR_.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kSystemNotReady = 802;
constexpr int kSystemDriverMismatch = 803;
constexpr int kCompatNotSupportedOnDevice = 804;
constexpr int kUnknown = 999;

constexpr const char* kGiveContainerTheGpu =
    "this container was not given the machine's GPU, so start it with `docker run --gpus all`";

std::string first_word(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

bool is_jetson(const std::string& root) { return exists(root + "/etc/nv_tegra_release"); }

bool is_container(const std::string& root) {
  return exists(root + "/.dockerenv") || exists(root + "/run/.containerenv");
}

bool has_kernel_module(const std::string& root) {
  return exists(root + "/proc/driver/nvidia/version");
}

bool has_card(const std::string& root) {
  return std::ranges::any_of(matches(root + "/sys/bus/pci/devices", "*"), [](const auto& device) {
    // NVIDIA's number, and the class of displays and 3D controllers.
    return first_word(device + "/vendor") == "0x10de" &&
           first_word(device + "/class").starts_with("0x03");
  });
}

// Its own name, and those of the systems that it is like.
std::string distribution(const std::string& root) {
  std::ifstream file(root + "/etc/os-release");
  std::string names;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("ID=") || line.starts_with("ID_LIKE=")) names += line;
  }
  return names;
}

std::string how_to_install(const std::string& root) {
  if (is_jetson(root)) return "run `sudo apt-get install --reinstall nvidia-l4t-cuda`";
  const std::string names = distribution(root);
  if (names.find("ubuntu") != std::string::npos)
    return "run `sudo ubuntu-drivers install`, and restart";
  if (names.find("debian") != std::string::npos)
    return "run `sudo apt-get install nvidia-driver libcuda1` (from non-free), and restart";
  return "install NVIDIA's driver, 525 or later, and restart";
}

std::optional<std::string> advice_on_unseen_gpu(int status, const std::string& root) {
  // Read here, since it is the driver's variable and not ours.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (status == kNoDevice && visible != nullptr)
    return text("CUDA_VISIBLE_DEVICES is \"{}\", so run `unset CUDA_VISIBLE_DEVICES`", visible);
  const std::string tegra = root + "/dev/nvhost-ctrl-gpu";
  if (exists(tegra) && access(tegra.c_str(), R_OK | W_OK) != 0)
    return "this user may not use the GPU, so run `sudo usermod -aG video $USER`, and log in again";
  if (!has_card(root)) return std::nullopt;
  if (is_container(root)) return kGiveContainerTheGpu;
  if (!has_kernel_module(root))
    return "its kernel module is not loaded, so run `sudo modprobe nvidia`";
  if (status == kNoDevice) return std::nullopt;
  return "as after a suspend, run `sudo sh -c 'rmmod nvidia_uvm; modprobe nvidia_uvm'`";
}

}  // namespace

const char* gpu_driver_name() { return "libcuda.so.1"; }

std::optional<std::string> advice_on_absent_driver(const std::string& root) {
  if (!has_card(root) && !is_jetson(root)) return std::nullopt;
  if (is_container(root)) return kGiveContainerTheGpu;
  return "this machine has an NVIDIA GPU, so " + how_to_install(root);
}

std::string advice_on_old_driver(const std::string& root) {
  return is_container(root) ? "update it on the container's host"
                            : "to update it, " + how_to_install(root);
}

std::optional<std::string> advice_on_driver_status(int status, const std::string& root) {
  switch (status) {
    case kStubLibrary:
      return "the toolkit's stub was loaded in its place, so run `unset LD_LIBRARY_PATH`";
    case kSystemNotReady:
      return "run `sudo systemctl start nvidia-fabricmanager`";
    case kSystemDriverMismatch:
    case kCompatNotSupportedOnDevice:
      if (is_container(root))
        return "the container has a driver library of its own, so run "
               "`rm -r /usr/local/cuda/compat && ldconfig` in it";
      return "its library and its kernel module differ, as after an update, so run `sudo reboot`";
    case kNoDevice:
    case kUnknown:
      return advice_on_unseen_gpu(status, root);
    default:
      return std::nullopt;
  }
}

}  // namespace cuboid::os
