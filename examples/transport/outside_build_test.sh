#!/usr/bin/env bash
# Builds the example as its author would, with the system's compiler and the SDK's headers alone,
# and then uses it.
set -euo pipefail

compiler=/usr/bin/g++
weft=$PWD/tools/weft/weft
digits=$PWD/examples/digits

fail() {
  echo "$1" >&2
  exit 1
}

[[ -x $compiler ]] || fail "This test needs the system's compiler, $compiler: install g++."
"$compiler" --version | sed -n 1p

work=$(mktemp -d "${TEST_TMPDIR:-/tmp}/example.XXXXXX")
trap 'rm -rf "$work"' EXIT
cp --dereference --parents core/transport/sdk/*.h examples/transport/*.{cc,h} "$work"
cd "$work"
mkdir plugins
env -i PATH=/usr/bin:/bin "$compiler" -std=c++17 -O2 -Wall -Wextra -Werror -fPIC -shared \
  -fvisibility=hidden -I. examples/transport/*.cc -o plugins/libweft_example.so

listed() { "$weft" plugins | grep -E "^example +5 +available +polling +$work/plugins/"; }
if listed; then fail "The plugin was found with no WEFT_PLUGIN_PATH."; fi
export WEFT_PLUGIN_PATH=$work/plugins
listed || fail "The plugin is not listed."

"$weft" conformance example --timeout 60 --setting example.chunk_bytes=50000

run=("$weft" run "$digits/model.onnx" --input "images=$digits/images.npy")
"${run[@]}" --output alone.safetensors
"${run[@]}" --output split.safetensors --local 2 --transport example --json | tee report.json
transports=$(grep -oE '"transport": *"[a-z]*"' report.json | tr -d ' ' | sort -u)
[[ $transports == '"transport":"example"' ]] || fail "The edges took: $transports"
cmp alone.safetensors split.safetensors
