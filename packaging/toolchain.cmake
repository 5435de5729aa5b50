# Compiles for Linux with glibc 2.17 or later, with the tools that fetch.sh leaves in DIST_WORK.
# DIST_ARCH is x86_64 or aarch64. Both come from the environment, which try_compile inherits.
set(triple $ENV{DIST_ARCH}-conda-linux-gnu)
set(tools $ENV{DIST_WORK}/toolchain)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{DIST_ARCH})
set(CMAKE_C_COMPILER ${tools}/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/${triple}-g++)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a57 -L ${tools}/${triple}/sysroot)
else()
  set(CMAKE_CROSSCOMPILING_EMULATOR env)
endif()

set(CMAKE_FIND_ROOT_PATH $ENV{DIST_WORK}/$ENV{DIST_ARCH}/prefix ${tools}/${triple}/sysroot)
set(CMAKE_PREFIX_PATH /)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# Each binary holds what it uses of the C++ library, and hides it from the process's own.
# That library refers to pthreads only weakly, which --as-needed would not count.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL,-z,relro,-z,noexecstack \
-Wl,--push-state,--no-as-needed -lpthread -Wl,--pop-state")
endforeach()
