#!/usr/bin/env bash
# Leaves a tarball and wheels of each architecture in FOLDER. Usage: make_dist.sh FOLDER ARCH...
source "$(dirname "$0")/common.sh"
output=${1:?usage: make_dist.sh FOLDER ARCH...}

for arch in "${@:2}"; do
  packaging/fetch.sh "$arch"
  packaging/build_libraries.sh "$arch"
  packaging/build_cuboid.sh "$arch"
  packaging/pack_tarball.sh "$arch" "$output"
  packaging/pack_wheels.sh "$arch" "$output"
done
cd "$output"
sha256sum "cuboid-$version"-*.{tar.gz,whl} >SHA256SUMS
