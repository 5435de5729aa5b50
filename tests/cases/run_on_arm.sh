#!/usr/bin/env bash
# Runs the CPU's kernel tests and cases from an aarch64 build, under qemu-user. See `make test-arm`.
set -euo pipefail
build=$(realpath "${1:?usage: run_on_arm.sh BUILD_FOLDER}")
cd "$(dirname "$0")/../.."

# The Jetson Nano's processor, so that no later instruction slips through.
export QEMU_CPU=cortex-a57 QEMU_LD_PREFIX=$build/root
qemu-aarch64 "$build/bin/test_cpu" --gtest_brief=1

printf '#!/usr/bin/env bash\nexec qemu-aarch64 %q "$@"\n' "$build/bin/cuboid" >"$build/emulated_cuboid"
chmod +x "$build/emulated_cuboid"
.venv/bin/python tests/cases/run_cases.py "$build/emulated_cuboid" --timeout 900
