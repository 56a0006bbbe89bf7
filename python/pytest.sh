#!/usr/bin/env bash
# Usage, from a test's runfiles: pytest.sh INTERPRETER [ARGUMENT...]
set -euo pipefail
export PYTHONPATH=$PWD/python/package PYTHONNOUSERSITE=1 PYTHONDONTWRITEBYTECODE=1
exec "$1" -m pytest -p no:cacheprovider -ra ${XML_OUTPUT_FILE:+"--junitxml=$XML_OUTPUT_FILE"} "${@:2}"
