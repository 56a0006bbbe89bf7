#!/usr/bin/env bash
# Usage, from a test's runfiles: pytest.sh [--in-guest] INTERPRETER [ARGUMENT...]
set -euo pipefail
if [[ $1 == --in-guest ]]; then
  shift
  if tools/softroce/run --check; then
    export SOFTROCE_TIMEOUT=${TEST_TIMEOUT:-} SOFTROCE_OUT=${XML_OUTPUT_FILE:+${XML_OUTPUT_FILE%/*}}
    exec tools/softroce/run "$0" "$@"
  fi
  # Here the tests skip themselves.
  [[ ${WEFT_REQUIRE_GUEST-} != 1 ]] || exit 1
fi
export PYTHONPATH=$PWD/python/package PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1
exec "$1" -m pytest -p no:cacheprovider -ra ${XML_OUTPUT_FILE:+"--junitxml=$XML_OUTPUT_FILE"} "${@:2}"
