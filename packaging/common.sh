# shellcheck shell=bash disable=SC2034
# What the scripts of this folder share. They run in the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

DIST_WORK=$(realpath -m "${DIST_WORK:-build-dist}")
JOBS=${JOBS:-$(nproc)}
export DIST_WORK CMAKE_GENERATOR=Ninja CMAKE_TOOLCHAIN_FILE=$PWD/packaging/toolchain.cmake
export PATH=$DIST_WORK/tools/bin:$PATH:$DIST_WORK/toolchain/bin
version=$(sed -n 's/^project(cuboid VERSION \([0-9.]*\).*/\1/p' CMakeLists.txt)
pythons=(3.10 3.11 3.12) # the last one's stable ABI serves all that follow

choose_arch() {
  if [ "${1-}" != x86_64 ] && [ "${1-}" != aarch64 ]; then
    echo "The architecture must be x86_64 or aarch64, and is '${1-}'" >&2
    exit 2
  fi
  export DIST_ARCH=$1
  triple=$DIST_ARCH-conda-linux-gnu
  conda_platform=linux-${DIST_ARCH/x86_/}
  work=$DIST_WORK/$DIST_ARCH
  prefix=$work/prefix
  name=cuboid-$version-linux-$DIST_ARCH
  tree=$work/$name
}

# once NAME FUNCTION [ARGUMENT...] runs the function, unless it has finished before with the same
# text and arguments.
once() {
  local stamp=$DIST_WORK/done/$1 wanted
  wanted=$({ declare -f "$2" && echo "${@:3}"; } | cksum)
  [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
  "${@:2}"
  mkdir -p "$(dirname "$stamp")"
  echo "$wanted" >"$stamp"
}
