#!/usr/bin/env bash
# Runs tools/bazel as on a fresh machine, with fake installers and a release page on loopback.
set -euo pipefail

original=$PWD/tools
installer=$original/toolchain/fake_installer.sh
real_path=$PATH

coproc server { exec "$original/toolchain/file_server" "$installer"; }
server_pid=$!
trap 'kill "$server_pid"' EXIT
read -r port <&"${server[0]}"

fail() {
  echo "$*" >&2
  exit 1
}

expect_in() { [[ $(<"$1") == *"$2"* ]] || fail "$1 lacks \"$2\": $(<"$1")"; }

expect_installs() {
  [[ $(grep -c ' create ' "$CALLS") == "$1" ]] || fail "expected $1 installs: $(<"$CALLS")"
}

expect_error() {
  if tools/bazel version >out 2>err; then fail "tools/bazel succeeded"; fi
  expect_in err "$1"
}

# Puts real programs on the test's PATH. Fails if the machine lacks one.
provide() {
  local name path
  for name in "$@"; do
    path=$(PATH=$real_path type -P "$name") || return
    PATH=$real_path ln -s "$path" "bin/$name"
  done
}

need_downloader() {
  local name
  for name in "$@"; do provide "$name" && return; done
  echo "skipped: this machine has none of: $*"
  exit 0
}

# Makes a checkout, a home and a PATH with no installer in the current folder.
set_up() {
  mkdir bin tools
  cp -rL "$original/bazel" "$original/toolchain" tools
  sha256sum <"$installer" | cut -c1-64 >tools/toolchain/micromamba.sha256
  provide bash cat chmod cp cut dirname flock grep mkdir mv realpath rm sed sha256sum sleep \
    touch uname
  unset WEFT_CACHE_DIR XDG_CACHE_HOME
  export HOME=$PWD/home PATH=$PWD/bin CALLS=$PWD/calls no_proxy=127.0.0.1
  export WEFT_MICROMAMBA_URL=http://127.0.0.1:$port/release
  touch "$CALLS"
}

test_installs_once_and_passes_arguments_on() {
  cp "$installer" bin/micromamba
  tools/bazel version >out
  tools/bazel run //x -- 'two words' '' >out 2>err
  expect_installs 3
  expect_in "$CALLS" "--override-channels --channel conda-forge bazel="
  expect_in "$CALLS" "=threadpool* "
  [[ $(<out) == "<$HOME/.cache/tensorweft/env/build-"*"><run><//x><--><two words><>" ]] ||
    fail "Bazel was given $(<out)"
  [[ ! -s err ]] || fail "a warm run printed $(<err)"
}

test_prefers_micromamba_to_mamba_to_conda() {
  local name
  for name in conda mamba micromamba; do
    cp "$installer" "bin/$name"
    : >"$CALLS"
    XDG_CACHE_HOME=$PWD/$name tools/bazel version
    [[ $(<"$CALLS") == "$name create "*"--prefix $PWD/$name/tensorweft/"* ]] || fail "$(<"$CALLS")"
  done
}

downloads_with() {
  need_downloader "$1"
  tools/bazel version
  expect_installs 3
  # Later installs use the same copy.
  WEFT_MICROMAMBA_URL=http://127.0.0.1:$port/missing tools/toolchain/run lint bash -c :
  expect_installs 4
}
test_downloads_with_curl() { downloads_with curl; }
test_downloads_with_wget() { downloads_with wget; }

test_never_runs_a_download_with_the_wrong_checksum() {
  need_downloader curl wget
  printf '%064d\n' 0 >tools/toolchain/micromamba.sha256
  expect_error "but should have 0000"
  expect_error "but should have 0000"
  expect_installs 0
}

test_reports_a_failed_download() {
  need_downloader curl wget
  WEFT_MICROMAMBA_URL=http://127.0.0.1:$port/missing expect_error "could not download"
  tools/bazel version
}

test_reports_having_no_downloader() { expect_error "neither curl nor wget"; }

test_starts_again_after_a_failed_or_killed_install() {
  cp "$installer" bin/conda
  DURING_INSTALL='exit 1' expect_error "could not install"
  DURING_INSTALL="kill -KILL \$PPID \$\$" expect_error "Installing"
  tools/bazel version
  expect_installs 5
}

test_concurrent_first_runs_install_once() {
  cp "$installer" bin/micromamba
  local pid pids=()
  for _ in 1 2 3 4; do
    DURING_INSTALL='sleep 0.3' tools/bazel version &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid"; done
  expect_installs 3
}

test_a_new_pin_reinstalls_and_a_new_comment_does_not() {
  cp "$installer" bin/micromamba
  chmod u+w tools/toolchain/build.yml
  tools/bazel version
  echo "# A comment." >>tools/toolchain/build.yml
  tools/bazel version
  expect_installs 3
  echo "  - extra=1.0" >>tools/toolchain/build.yml
  tools/bazel version
  expect_installs 4
  expect_in "$CALLS" " extra=1.0"
}

test_pip_packages_go_to_pip() {
  cp "$installer" bin/mamba
  printf '%s\n' dependencies: "  - pip" "  - pip:" "      - a==1" >tools/toolchain/mixed.yml
  tools/toolchain/run mixed python script.py
  expect_in "$CALLS" $'conda-forge pip\npython -I -m pip install --quiet a==1\npython script.py'
}

test_reports_an_unusable_cache_folder() {
  cp "$installer" bin/micromamba
  WEFT_CACHE_DIR="$PWD/two words" expect_error "no spaces"
  touch file
  WEFT_CACHE_DIR=$PWD/file expect_error "cannot write to"
  expect_installs 0
}

failures=0
for test in $(compgen -A function test_); do
  echo "== $test"
  # Bash ignores `set -e` anywhere inside a condition, so the case runs outside one.
  set +e
  (
    set -e
    cd "$(mktemp -d -p "$TEST_TMPDIR")"
    set_up
    "$test"
  )
  status=$?
  set -e
  if ((status != 0)); then
    echo "FAILED: $test"
    failures=$((failures + 1))
  fi
done
((failures == 0))
