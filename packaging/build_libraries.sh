#!/usr/bin/env bash
# Fills an architecture's prefix with the libraries that cuboid needs, and with their licences.
# Usage: build_libraries.sh x86_64|aarch64 [LIBRARY...]
source "$(dirname "$0")/common.sh"
choose_arch "${1-}"

sources=$DIST_WORK/sources
licences=$prefix/licences
mkdir -p "$prefix"/{include,lib} "$licences"
# Most of these read files that users bring.
export CFLAGS="-fPIC -ffunction-sections -fdata-sections -fstack-protector-strong \
-D_FORTIFY_SOURCE=2 -ffile-prefix-map=$sources/="
export CXXFLAGS=$CFLAGS

credit() { # NAME VERSION FILE...
  cat "${@:3}" >"$licences/$1-$2.txt"
}

credit_source() {
  credit "$1" "$(dpkg-parsechangelog -l "$sources/$1/debian/changelog" -S Version)" \
    "${@:2}" "$sources/$1/debian/copyright"
}

configure() { # NAME [OPTION...]
  mkdir -p "$work/$1"
  # HDF5's checks leave their results in the working folder.
  env -C "$work/$1" cmake "$sources/$1" -Wno-dev --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DBUILD_SHARED_LIBS=OFF -DBUILD_TESTING=OFF --no-warn-unused-cli "${@:2}"
}

with_cmake() { # NAME [OPTION...]
  configure "$@"
  cmake --build "$work/$1" -j "$JOBS"
  cmake --install "$work/$1" >/dev/null
}

# The same headers as a developer's build has.
headers() {
  local package file
  for package in libcli11-dev libflatbuffers-dev libfmt-dev libprotozero-dev libstb-dev \
    libxxhash-dev nlohmann-json3-dev; do
    dpkg-query -L $package | grep -E '^/usr/include/|/cmake/(CLI11|nlohmann_json)/' | while read -r file; do
      [ -d "$file" ] || install -Dpm 644 "$file" "$prefix/${file#/usr/}"
    done
    credit ${package%-dev} "$(dpkg-query -Wf '${source:Upstream-Version}' $package)" \
      /usr/share/doc/$package/copyright
  done
}

zlib() {
  local from=$work/runtime
  cp -p "$from"/include/{zlib,zconf}.h "$prefix/include"
  cp -p "$from/lib/libz.a" "$prefix/lib"
  head -n 30 "$from/include/zlib.h" |
    credit zlib "$(sed -n 's/^#define ZLIB_VERSION "\(.*\)"/\1/p' "$from/include/zlib.h")" -
}

highway() {
  with_cmake highway -DHWY_ENABLE_{CONTRIB,EXAMPLES,TESTS}=OFF
  # Of contrib, whose library is slow to compile, cuboid uses only this header.
  install -Dpm 644 -t "$prefix/include/hwy/contrib/math" "$sources/highway/hwy/contrib/math/math-inl.h"
  credit_source highway "$sources/highway/LICENSE"
}

libisal() {
  rm -rf "$work/libisal"
  cp -r "$sources/libisal" "$work/libisal"
  make -s -C "$work/libisal" -f Makefile.unx -j "$JOBS" lib units="crc igzip" \
    host_cpu="$DIST_ARCH" arch="${DIST_ARCH/x86_64/}" CC="$triple-gcc $CFLAGS" AR="$triple-ar" DEBUG=
  cp "$work/libisal/bin/isa-l.a" "$prefix/lib/libisal.a"
  install -Dpm 644 -t "$prefix/include/isa-l" "$sources"/libisal/include/*.h
  credit_source libisal "$sources/libisal/LICENSE"
}

libzip() {
  with_cmake libzip -DENABLE_{COMMONCRYPTO,GNUTLS,MBEDTLS,OPENSSL,BZIP2,LZMA,ZSTD}=OFF \
    -DBUILD_{TOOLS,REGRESS,EXAMPLES,DOC}=OFF
  credit_source libzip "$sources/libzip/LICENSE"
}

# It only copies weights out of files, so -O1 loses nothing. 1.10.8 omits a function's return type.
hdf5() {
  with_cmake hdf5 -DCMAKE_C_FLAGS_RELEASE="-O1 -DNDEBUG -Wno-error=implicit-int" \
    -DHDF5_DISABLE_COMPILER_WARNINGS=ON \
    -DHDF5_BUILD_{CPP_LIB,EXAMPLES,FORTRAN,HL_LIB,JAVA,TOOLS,UTILS}=OFF \
    -DHDF5_ENABLE_Z_LIB_SUPPORT=ON -DHDF5_ENABLE_{SZIP_SUPPORT,EMBEDDED_LIBINFO}=OFF
  credit_source hdf5 "$sources"/hdf5/COPYING*
}

gdcm() {
  configure gdcm -DCMAKE_CXX_FLAGS_RELEASE="-O1 -DNDEBUG" -DCMAKE_C_FLAGS_RELEASE="-O2 -DNDEBUG" \
    -DGDCM_BUILD_DOCBOOK_MANPAGES=OFF -DGDCM_USE_SYSTEM_ZLIB=ON
  cmake --build "$work/gdcm" -j "$JOBS" --target gdcmMSFF
  cmake --install "$work/gdcm" --component Headers >/dev/null
  cp "$work"/gdcm/bin/*.a "$prefix/lib"
  # A static library does not name its codecs, as a shared one does. This linker script does.
  echo "GROUP($(printf '"%s" ' "$work"/gdcm/bin/*.a))" >"$prefix/lib/libgdcmMSFF.a"
  credit_source gdcm "$sources/gdcm/Copyright.txt"
}

# Intel's build, which exists for x86-64 alone.
onednn() {
  local from=$DIST_WORK/onednn
  [ "$DIST_ARCH" = x86_64 ] || return 0
  cp -rp "$from/include/oneapi" "$prefix/include"
  cp -p "$from/lib/libdnnl.so.2" "$prefix/lib"
  ln -sf libdnnl.so.2 "$prefix/lib/libdnnl.so"
  credit onednn 2.6 "$from"/share/doc/onednn/{LICENSE,THIRD-PARTY-PROGRAMS}
}

libraries=("${@:2}")
[ $# -gt 1 ] || libraries=(headers zlib onednn highway libisal libzip hdf5 gdcm)
for library in "${libraries[@]}"; do once "$DIST_ARCH-$library" "$library"; done
