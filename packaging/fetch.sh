#!/usr/bin/env bash
# Fetches the compilers, and the libraries of one architecture. Usage: fetch.sh x86_64|aarch64
source "$(dirname "$0")/common.sh"
choose_arch "${1-}"

if [ "$(uname -m)" != x86_64 ] || ! type micromamba apt-get >/dev/null 2>&1; then
  echo "make dist needs Debian 12 on x86-64, with micromamba on the PATH for conda-forge's compilers" >&2
  exit 1
fi

conda() { # FOLDER ARGUMENT...
  rm -rf "$1"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# Debian's versions are those of a developer's build, and carry Debian's security patches.
debian_sources() {
  local state=$DIST_WORK/apt package
  rm -rf "$state" "$DIST_WORK/sources"
  mkdir -p "$state"/{lists/partial,parts} "$DIST_WORK/sources"
  # shellcheck disable=SC2016 # these are apt's variables
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' |
    sort -u >"$state/sources.list"
  if [ ! -s "$state/sources.list" ]; then
    echo "apt lists no archive of Debian's. On Debian 12, run: sudo apt-get update" >&2
    exit 1
  fi
  local apt=(env -C "$state" apt-get -qq -o Dir::Etc::SourceList="$state/sources.list"
    -o Dir::Etc::SourceParts="$state/parts" -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state")
  "${apt[@]}" update
  "${apt[@]}" source --download-only "$@"
  for package in "$@"; do
    # apt has checked the signatures.
    dpkg-source -q --no-check --no-copy -x "$state/$package"_*.dsc "$DIST_WORK/sources/$package"
  done
}

onednn() {
  rm -rf "$DIST_WORK/onednn"
  "$DIST_WORK/tools/bin/pip" install --quiet --disable-pip-version-check --no-deps \
    --ignore-installed --prefix "$DIST_WORK/onednn" "$@"
}

scripts/install_python_tools.sh dist "$DIST_WORK/tools"
once toolchain conda "$DIST_WORK/toolchain" nasm \
  gxx_impl_linux-{64,aarch64}=14.3.0 sysroot_linux-{64,aarch64}=2.17
once sources debian_sources gdcm hdf5 highway libisal libzip
once onednn onednn onednn{,-devel}-cpu-gomp==2022.2.1
once "$DIST_ARCH-runtime" conda "$work/runtime" --platform "$conda_platform" zlib=1.3.2 libgomp=15.2.0
for python in "${pythons[@]}"; do
  # Only for its headers.
  once "$DIST_ARCH-python$python" conda "$work/python$python" --platform "$conda_platform" \
    --no-deps --no-pyc "python=$python"
done
