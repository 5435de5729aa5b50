#!/usr/bin/env bash
# Runs every linter, the quick ones first. `make lint` calls it with the pinned tools on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."

build=${1:?usage: lint.sh BUILD_FOLDER JOBS}
jobs=${2:?usage: lint.sh BUILD_FOLDER JOBS}
files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

echo "clang-format"
files '*.c' '*.h' '*.cpp' '*.hpp' '*.cuh' | xargs -0 clang-format --dry-run --Werror
echo "ruff"
ruff check
ruff format --check
echo "mypy and clang-tidy"
files '*.py' ':!tests' | xargs -0 mypy &
mypy=$!
# omp.h comes with the compiler that builds, not with clang-tidy.
files '*.c' '*.cpp' ':!src/base/os/windows' | xargs -0 -n 1 -P "$jobs" clang-tidy -p "$build" --quiet \
  --extra-arg=-idirafter"$(c++ -print-file-name=include)"
wait "$mypy"
