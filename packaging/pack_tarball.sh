#!/usr/bin/env bash
# Lays out what build_cuboid.sh built, and packs it. Usage: pack_tarball.sh x86_64|aarch64 FOLDER
source "$(dirname "$0")/common.sh"
choose_arch "${1-}"
output=${2:?which folder is the tarball for?}

rm -rf "$tree"
for component in Runtime Development; do
  cmake --install "$work/cuboid" --prefix "$tree" --component $component --strip >/dev/null
done
install -Dm 644 -t "$tree/share/cuboid/demo" examples/demo/{README.md,recipe.json,unet.onnx}

# In a folder of their own, so that they hide nothing when lib/ is searched for other programs.
# OpenMP keeps its name, so that a process has one copy: two would fight for the cores.
bundle=$tree/lib/cuboid
install -Ds --strip-program "$triple-strip" "$work/runtime/lib/libgomp.so.1.0.0" "$bundle/libgomp.so.1"
[ ! -e "$prefix/lib/libdnnl.so.2" ] || install "$prefix/lib/libdnnl.so.2" "$bundle"

# The compilers have put their own folder in each.
find "$tree/lib" -type f \( -name 'libcuboid_*' -o -name 'libgomp*' \) -exec patchelf --remove-rpath {} +
# shellcheck disable=SC2016 # for the loader to expand
patchelf --set-rpath '$ORIGIN/cuboid' "$tree/lib/libcuboid.so.${version%%.*}"
# shellcheck disable=SC2016
patchelf --set-rpath '$ORIGIN/../lib' "$tree/bin/cuboid"

licences=$tree/share/doc/cuboid/bundled
install -Dm 644 -t "$licences" "$prefix"/licences/* /usr/share/common-licenses/Apache-2.0
cat "$work"/runtime/share/licenses/*/RUNTIME.LIBRARY.EXCEPTION* /usr/share/common-licenses/GPL-3 \
  >"$licences/gcc-libgomp-libstdc++.txt"
cp packaging/BUNDLED.md "$licences/README.md"

mkdir -p "$output"
tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=go=u-w -czf "$tree.tar.gz" "$name"
mv "$tree.tar.gz" "$output"
echo "$output/$name.tar.gz"
