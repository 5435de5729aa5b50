#!/usr/bin/env bash
# Builds cuboid against what build_libraries.sh left.
# Usage: build_cuboid.sh x86_64|aarch64 [CMAKE_OPTION...]
source "$(dirname "$0")/common.sh"
choose_arch "${1-}"

# GCC takes header.gch for the header wherever the flags agree, and else reads the header.
header=$work/precompiled/precompiled.hpp
if ! cmp -s packaging/precompiled.hpp "$header" || [ ! -f "$header.gch" ]; then
  install -D packaging/precompiled.hpp "$header"
  "$triple-g++" -O2 -DNDEBUG -std=c++20 -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
    -w -x c++-header "$header"
fi
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime CCACHE_DEPEND=1

# The static HDF5 and libzip do not name the zlib that they need.
libraries="-Wl,--as-needed $prefix/lib/libz.a -ldl -lrt"
onednn=OFF
[ ! -e "$prefix/lib/libdnnl.so" ] || onednn=ON
cmake -S . -B "$work/cuboid" --log-level=WARNING -DCUBOID_TESTS=OFF -DCUBOID_GSTREAMER=OFF \
  -DCUBOID_ONEDNN=$onednn -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_CXX_FLAGS="-include $header" \
  -DCMAKE_EXE_LINKER_FLAGS_RELEASE=-Wl,--allow-shlib-undefined -DCMAKE_CXX_STANDARD_LIBRARIES="$libraries" "${@:2}"
cmake --build "$work/cuboid" -j "$JOBS" --target cuboid libcuboid_runtime
