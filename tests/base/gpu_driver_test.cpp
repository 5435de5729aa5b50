#include "base/os/gpu_driver.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.hpp"
#include "base/os/paths.hpp"

namespace cuboid::os {
namespace {

constexpr int kMismatch = 803;
constexpr int kUnknown = 999;

auto says(const char* words) { return ::testing::Optional(::testing::HasSubstr(words)); }

class DriverAdvice : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& content = "") const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    write_file(root_ + path, content);
  }

  void plug_in(const std::string& slot, const char* vendor, const char* kind) const {
    write("/sys/bus/pci/devices/" + slot + "/vendor", vendor);
    write("/sys/bus/pci/devices/" + slot + "/class", kind);
  }

  std::string root_ = make_private_folder(::testing::TempDir() + "cuboid-[root]-");
};

TEST_F(DriverAdvice, IsNotGivenWithoutAnNvidiaGpu) {
  plug_in("intel", "0x8086\n", "0x030000\n");
  plug_in("sound", "0x10de\n", "0x040300\n");
  EXPECT_EQ(advice_on_absent_driver(root_), std::nullopt);
  EXPECT_EQ(advice_on_driver_status(kUnknown, root_), std::nullopt);
}

TEST_F(DriverAdvice, NamesEachSystemsCommand) {
  plug_in("t4", "0x10de\n", "0x030200\n");
  EXPECT_THAT(advice_on_absent_driver(root_), says("525 or later"));
  write("/etc/os-release", "ID=debian\n");
  EXPECT_THAT(advice_on_absent_driver(root_), says("`sudo apt-get install nvidia-driver"));
  write("/etc/os-release", "ID=linuxmint\nID_LIKE=\"ubuntu debian\"\n");
  EXPECT_THAT(advice_on_absent_driver(root_), says("`sudo ubuntu-drivers install`"));
  write("/.dockerenv");
  EXPECT_THAT(advice_on_absent_driver(root_), says("`docker run --gpus all`"));
}

TEST_F(DriverAdvice, KnowsAJetsonThoughItHasNoCard) {
  write("/etc/nv_tegra_release");
  EXPECT_THAT(advice_on_absent_driver(root_), says("nvidia-l4t-cuda"));
}

TEST_F(DriverAdvice, TellsWhyADriverDoesNotStart) {
  plug_in("t4", "0x10de\n", "0x030200\n");
  EXPECT_THAT(advice_on_driver_status(kUnknown, root_), says("`sudo modprobe nvidia`"));
  write("/proc/driver/nvidia/version");
  EXPECT_THAT(advice_on_driver_status(kUnknown, root_), says("nvidia_uvm"));
  EXPECT_THAT(advice_on_driver_status(kMismatch, root_), says("`sudo reboot`"));
  write("/run/.containerenv");
  EXPECT_THAT(advice_on_driver_status(kMismatch, root_), says("compat"));
}

}  // namespace
}  // namespace cuboid::os
