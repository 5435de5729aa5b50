# Cross-compiles for 64-bit Arm Linux, with Debian's or Ubuntu's g++-aarch64-linux-gnu.
# CUBOID_ARM_ROOT holds that machine's libraries, as scripts/fetch_arm_libraries.sh leaves them.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES CUBOID_ARM_ROOT)

set(CMAKE_SYSROOT ${CUBOID_ARM_ROOT})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_EXE_LINKER_FLAGS_INIT
  -Wl,-rpath-link,${CUBOID_ARM_ROOT}/usr/lib/aarch64-linux-gnu:${CUBOID_ARM_ROOT}/lib/aarch64-linux-gnu)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${CUBOID_ARM_ROOT})
