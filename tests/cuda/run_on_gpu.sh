#!/usr/bin/env bash
# Forces every tactic on this machine's GPU, plainly and then under compute-sanitizer.
#
#   run_on_gpu.sh [BUILD_FOLDER] [plain] [memcheck] [racecheck] [sm_75] [sm_80] ...
#
# A mode such as sm_75 forces the tactics of that generation, through its PTX.
# Each test has its own process, since a faulty kernel spoils its context. GTEST_FILTER narrows them.
set -uo pipefail

program=${1:-build}/bin/test_cuda
modes=("${@:2}")
[ ${#modes[@]} -gt 0 ] || modes=(plain memcheck racecheck)
nvidia-smi -L || { echo "These tests need a GPU." >&2; exit 1; }

run_one() {
  local program=$1 mode=$2 test=$3 said tool=()
  case $mode/$test in plain/*) ;; */HugeTensor.* | */Generations/*) return ;; esac
  if [[ $mode == sm_* ]]; then
    tool=(env CUBOID_ACT_AS="$mode")
  elif [ "$mode" != plain ]; then
    # Some tests of planning never call the driver.
    tool=(compute-sanitizer --tool "$mode" --error-exitcode 1 --print-limit 3 --require-cuda-init no)
  fi
  if said=$(timeout "${TEST_SECONDS:-600}" "${tool[@]}" "$program" --gtest_filter="$test" 2>&1); then
    echo "$mode passed $test"
  else
    printf '%s FAILED %s (status %s)\n%s\n' "$mode" "$test" $? "$(head -n 40 <<<"$said")"
    return 1
  fi
}
export -f run_one

status=0
for mode in "${modes[@]}"; do
  "$program" --gtest_list_tests | awk '/^[A-Z].*\./ { suite = $1 } /^  / { print suite $1 }' |
    xargs -n 1 -P "$(nproc)" bash -c 'run_one "$@"' - "$program" "$mode" || status=1
done
exit $status
