#!/usr/bin/env bash
# The GPU bundle's `check`.
set -uo pipefail
bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
weft=$bundle/weft
# Plugins from elsewhere would take the place of those that are to be checked.
unset WEFT_PLUGIN_PATH

usage() {
  cat <<'EOF'
usage: check [--device cuda:N] [--repeat N] [PART]...

Checks one GPU (default: cuda:0). With no PART, it runs all three:
  kernels   Copies, allocation, and each CUDA kernel against the CPU's
  nccl      The transport conformance suite, between two ranks that share the GPU
  speed     A transformer's time on the GPU and on the CPU, over --repeat steps (default: 50).
            The outputs must agree

The exit status is 0 if all passed, 1 if any failed, and 2 if no GPU can be used.
EOF
}

bad_usage() {
  usage >&2
  exit 2
}

check_kernels() { "$bundle/check-kernels" "$device"; }

# NCCL refuses two ranks on one GPU, unless it believes that they are on different hosts.
check_nccl() {
  NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 "$weft" conformance nccl --device "$device" \
    --env-a NCCL_HOSTID=weft-check-a --env-b NCCL_HOSTID=weft-check-b --timeout 60
}

# Prints the value of the key $1 in the report $2.
field() { sed -nE "s/.*\"$1\": *\"?([^\",}]*).*/\1/p" <<<"$2"; }

# Runs the model on the device $1, and prints its row. The output goes to the file $2.
time_model() {
  local report used
  report=$("$weft" run "$bundle/models/encoder.onnx" --input "$bundle/models/x.npy" \
    --device "$1" --repeat "$repeat" --output "$2" --json) || return
  used=$(field device "$report")
  if [[ $used != "$1" ]]; then
    echo "The model ran on \"$used\", and not on $1."
    return 1
  fi
  LC_ALL=C printf '%-8s %10.3f ms a step %10.1f steps a second, overlapped\n' "$1" \
    "$(field median_ms "$report")" "$(field steps_per_second "$report")"
}

check_speed() {
  local printed mismatches
  time_model "$device" "$scratch/gpu.npy" || return
  time_model cpu "$scratch/cpu.npy" || return
  printed=$("$weft" run "$bundle/models/comparison.onnx" \
    --input "actual=$scratch/gpu.npy" --input "expected=$scratch/cpu.npy") || return
  mismatches=${printed##*[[:space:]]}
  if [[ $mismatches != 0 ]]; then
    echo "The GPU's output differs from the CPU's in $mismatches values."
    return 1
  fi
  echo "The outputs agree."
}

device=cuda:0 repeat=50 parts=()
while (($# > 0)); do
  case $1 in
    --device) if [[ ${2-} =~ ^cuda:[0-9]+$ ]]; then device=$2 && shift; else bad_usage; fi ;;
    --repeat) if [[ ${2-} =~ ^[1-9][0-9]*$ ]]; then repeat=$2 && shift; else bad_usage; fi ;;
    kernels | nccl | speed) parts+=("$1") ;;
    -h | --help) usage && exit ;;
    *) bad_usage ;;
  esac
  shift
done
((${#parts[@]} > 0)) || parts=(kernels nccl speed)

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT

"$weft" --version && plugins=$("$weft" plugins) || exit 2
echo "$plugins"
for variable in WEFT_CUDA_RUNTIME_LIBRARY WEFT_CUDA_BLAS_LIBRARY WEFT_NCCL_LIBRARY; do
  [[ -z ${!variable-} ]] || echo "note: $variable is ${!variable}"
done
if ! grep -qE '^cuda +available' <<<"$plugins"; then
  reason=$(sed -n 's/^cuda is unavailable: //p' <<<"$plugins")
  printf '\nerror: nothing was checked, as no GPU can be used: %s\n' "$reason" >&2
  exit 2
fi

passed=0 failed=0 summary=""
for part in "${parts[@]}"; do
  printf '\n==== %s\n' "$part"
  if "check_$part"; then
    passed=$((passed + 1)) summary+="$part: passed"$'\n'
  else
    failed=$((failed + 1)) summary+="$part: FAILED"$'\n'
  fi
done
printf '\n%s%d passed, %d failed\n' "$summary" "$passed" "$failed"
((failed == 0))
