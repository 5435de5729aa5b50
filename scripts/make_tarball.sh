#!/usr/bin/env bash
# Packs a finished build, with the libraries that it needs, into a tarball that runs wherever it is
# unpacked. Prints the tarball's path.
set -euo pipefail

build=${1:?usage: make_tarball.sh BUILD_FOLDER [OUTPUT_FOLDER]}
output=${2:-$build}

if ! command -v patchelf >/dev/null; then
  echo "make_tarball.sh needs patchelf. On Debian or Ubuntu: sudo apt-get install patchelf" >&2
  exit 1
fi

# The loader and the C and C++ runtimes must be the system's own.
system='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+))\.so'

# Copies the copyright file of the Debian package that holds a library, and lists its source.
credit() {
  local library=$1 folder=$2 package
  package=$(dpkg-query -S "*/$(basename "$(realpath "$library")")" 2>/dev/null |
    sed -n '1s/: .*//p') || true
  if [ -z "$package" ] || ! cp "/usr/share/doc/${package%:*}/copyright" "$folder/${package%:*}"; then
    echo "warning: add the licence of $library before you pass the tarball on" >&2
  fi
  [ -z "$package" ] || dpkg-query -W \
    -f "$(basename "$library") \${source:Package} \${source:Version}\n" "$package" \
    >>"$folder/SOURCES"
}

version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")
name=cuboid-$version-linux-$(uname -m)
mkdir -p "$output"
stage=$(mktemp -d "$output/.$name.XXXXXX")
trap 'rm -rf "$stage"' EXIT
root=$stage/$name

for component in Runtime Development; do
  cmake --install "$build" --prefix "$root" --component $component --strip >/dev/null
done

full_library=$(find "$root" -type f -name 'libcuboid.so.*')
bundle=$(dirname "$full_library")/cuboid
licences=$root/share/doc/cuboid/bundled
mkdir -p "$bundle" "$licences"
mapfile -t ours < <(find "$root" -type f -name 'libcuboid.so.*' -o -name 'libcuboid_gdcm-*.so')
needed=$(ldd "${ours[@]}" | sed 's/ (0x.*//' | sort -u)
while read -r soname arrow path _; do
  if [ "$arrow" != "=>" ] || [[ $(basename "$soname") =~ $system ]]; then continue; fi
  if [ ! -f "$path" ]; then
    echo "libcuboid needs $soname, which this machine lacks; build cuboid here again" >&2
    exit 1
  fi
  install -m 644 "$path" "$bundle/$soname"
  patchelf --set-rpath '$ORIGIN' "$bundle/$soname"
  credit "$path" "$licences"
done <<<"$needed"
patchelf --set-rpath '$ORIGIN/cuboid' "${ours[@]}"

tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner -czf "$stage/tarball" "$name"
mv "$stage/tarball" "$output/$name.tar.gz"
echo "$output/$name.tar.gz"
