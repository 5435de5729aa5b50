#!/usr/bin/env bash
# Builds a wheel that holds every library but OpenMP, into FOLDER (dist by default).
# PYTHON names the Python to build for, which needs the first four tools of requirements/python.txt.
set -euo pipefail
folder=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."

python=${PYTHON:-$PWD/.venv/bin/python}
if ! "$python" -c 'import auditwheel, nanobind, scikit_build_core' 2>/dev/null; then
  echo "The tools are missing; run: $python -m pip install" \
    "auditwheel nanobind patchelf scikit-build-core (or set PYTHON)" >&2
  exit 1
fi
tools=$("$python" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
plain=$(mktemp -d)
trap 'rm -rf "$plain"' EXIT

"$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$plain" .
# A second copy of OpenMP would keep its own threads, which fight PyTorch's for the cores.
PATH="$tools:$PATH" "$python" -m auditwheel repair --exclude libgomp.so.1 \
  --zip-compression-level "${WHEEL_COMPRESSION:-6}" --wheel-dir "$folder" "$plain"/*.whl
