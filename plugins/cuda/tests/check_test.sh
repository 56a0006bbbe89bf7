#!/usr/bin/env bash
# Runs the GPU check, which compares every kernel with the CPU's, and sees that it can fail.
set -euo pipefail
check=$1

# Runs the check with one variable set, and expects an exit status and some words.
expect() {
  local status=0 output
  output=$(env "$1" "$check" 2>&1) || status=$?
  if [[ $status != "$2" || $output != *"$3"* ]]; then
    echo "with $1, expected status $2 and \"$3\", but got $status and:" >&2
    echo "$output" >&2
    exit 1
  fi
}

expect WEFT_CUDA_DOUBLE_DEVICES=1 0 " passed, 0 failed"
expect WEFT_CUDA_DOUBLE_MEMORY_MIB=1 1 "out of memory: cuda:0"
expect WEFT_CUDA_DOUBLE_DEVICES=0 2 "no NVIDIA driver"
