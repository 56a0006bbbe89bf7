#!/usr/bin/env bash
# With no guest, a test that needs one is reported as skipped, or fails if the guest is required.
set -euo pipefail
export WEFT_CACHE_DIR=$TEST_TMPDIR/empty
sample=(env -u TEST_PREMATURE_EXIT_FILE "XML_OUTPUT_FILE=$TEST_TMPDIR/report.xml" "$1")

WEFT_REQUIRE_GUEST=0 "${sample[@]}"
grep -q 'result="skipped"' "$TEST_TMPDIR/report.xml"
grep -q 'run tools/softroce/install' "$TEST_TMPDIR/report.xml"

if output=$(WEFT_REQUIRE_GUEST=1 "${sample[@]}" 2>&1); then
  echo "It passed though the guest was required."
  exit 1
fi
grep 'run tools/softroce/install' <<<"$output"
