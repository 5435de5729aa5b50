#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages of requirements/apt.txt, and any given, that are missing.
set -euo pipefail
cd "$(dirname "$0")/.."

mapfile -t packages < <(sed 's/ *#.*//; /^$/d' requirements/apt.txt)
packages+=("$@")

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu; the build needs your system's equals of: ${packages[*]}"
  exit 0
fi

# For cmake/compiler.cmake.
if (. /etc/os-release && [ "${UBUNTU_CODENAME-}" = jammy ]); then packages+=(g++-12); fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

echo "These packages are missing, and will now be installed with apt-get: ${missing[*]}"
as_root=()
if [ "$(id -u)" -ne 0 ]; then
  if ! command -v sudo >/dev/null; then
    echo "That needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
# One broken third-party source fails the update, though the packages may well be there.
"${as_root[@]}" apt-get update -q || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -q -y --no-install-recommends "${missing[@]}"
