#!/usr/bin/env bash
# Unpacks the arm64 builds of the libraries in requirements/apt.txt, with all that they need, into
# FOLDER. It takes them from this machine's apt sources, and installs nothing.
set -euo pipefail
root=$(realpath -m "${1:?usage: fetch_arm_libraries.sh FOLDER}")
cd "$(dirname "$0")/.."

mapfile -t packages < <(grep -E '^(lib|nlohmann|zlib).*-dev$' requirements/apt.txt |
  grep -vE 'gstreamer|gdcm')
packages+=(libgomp1 libstdc++6)
[ "$(cat "$root/.packages" 2>/dev/null)" != "${packages[*]}" ] || exit 0

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod go+rx "$state"
mkdir -p "$state"/{lists,archives}/partial "$root"
touch "$state/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
  -o Dir::State::Lists="$state/lists" -o Dir::State::Status="$state/status" -o Dir::Cache="$state")
# One broken third-party source fails the update, though the packages may well be there.
"${apt[@]}" update || true
"${apt[@]}" install --download-only --no-install-recommends "${packages[@]}"
for package in "$state"/archives/*.deb; do dpkg-deb -x "$package" "$root"; done

# An absolute link would lead to this machine's own files.
find "$root" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
  ln -sfnr "$root$(readlink "$link")" "$link"
done
echo "${packages[*]}" >"$root/.packages"
