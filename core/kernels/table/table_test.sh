#!/usr/bin/env bash
# Fails if the page $2 is not what the program $1 makes of it.
set -euo pipefail

copy=$TEST_TMPDIR/operators.md
cat "$2" >"$copy"
"$1" "$copy"
if ! diff "$2" "$copy"; then
  echo "The table is stale. Run: tools/bazel run //core/kernels/table -- \$PWD/docs/operators.md"
  exit 1
fi
