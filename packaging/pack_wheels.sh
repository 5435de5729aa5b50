#!/usr/bin/env bash
# Makes wheels of the tree that pack_tarball.sh laid out, so that only the extension is compiled
# for each Python. Usage: pack_wheels.sh x86_64|aarch64 FOLDER
source "$(dirname "$0")/common.sh"
choose_arch "${1-}"
output=${2:?which folder are the wheels for?}

nanobind=$(python -c 'import nanobind; print(nanobind.__path__[0])')
stage=$work/wheel
rm -rf "$stage"
mkdir -p "$stage" "$output"

# The Python files and the metadata, as pyproject.toml states them.
pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation --wheel-dir "$stage" \
  -C wheel.cmake=false -C wheel.platlib=true -C wheel.py-api=py3 -C build-dir="$stage/build" .
wheel unpack --dest "$stage" "$stage"/*.whl >/dev/null
root=$stage/cuboid-$version
facts=$root/cuboid-$version.dist-info

cp -r "$tree"/{bin,include} "$root/cuboid"
mkdir "$root/cuboid/lib"
cp -r "$tree"/lib/{cuboid,libcuboid.so.*,libcuboid_gdcm-*.so} "$root/cuboid/lib"
cp -r "$tree/share/doc/cuboid/bundled" "$facts/licenses"
cat "$nanobind"-*.dist-info/licenses/LICENSE >"$facts/licenses/bundled/nanobind.txt"
sed '/\*\//q' "$nanobind/ext/robin_map/include/tsl/robin_map.h" >"$facts/licenses/bundled/robin-map.txt"

# As nb_combined.cpp says, since nanobind's CMake wants to run the Python that it builds for.
compile_extension() { # PYTHON OUTPUT [FLAG...]
  local source objects=()
  for source in python/native/*.cpp "$nanobind/src/nb_combined.cpp"; do
    objects+=("$stage/$(basename "$source").o")
    ccache "$triple-g++" -std=c++20 -Os -fPIC -fvisibility=hidden -fno-strict-aliasing \
      -ffunction-sections -fdata-sections -DNDEBUG -DNB_COMPACT_ASSERTIONS "${@:3}" -Iinclude \
      -I"$work/python$1/include/python$1" -I"$nanobind"/{include,ext/robin_map/include} \
      -c "$source" -o "${objects[-1]}"
  done
  "$triple-g++" -shared -s -static-libstdc++ -Wl,--gc-sections "${objects[@]}" \
    -Wl,--version-script=packaging/extension.map -L"$tree/lib" -lcuboid -pthread -o "$2"
  # shellcheck disable=SC2016 # for the loader to expand
  patchelf --set-rpath '$ORIGIN/lib' "$2"
}

for python in "${pythons[@]}"; do
  tag=cp${python/./}
  rm -f "$root"/cuboid/_native.*.so
  if [ "$python" = "${pythons[-1]}" ]; then
    abi=abi3
    compile_extension "$python" "$root/cuboid/_native.abi3.so" \
      -DPy_LIMITED_API="$(printf '0x03%02X0000' "${python#3.}")"
  else
    abi=$tag
    compile_extension "$python" "$root/cuboid/_native.cpython-${python/./}-$DIST_ARCH-linux-gnu.so"
  fi
  sed -i '/^Tag: /d; /^$/d' "$facts/WHEEL"
  printf 'Tag: %s\n' "$tag-$abi"-manylinux{_2_17,2014}_"$DIST_ARCH" >>"$facts/WHEEL"
  wheel pack --dest-dir "$output" "$root"
done
