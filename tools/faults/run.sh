# shellcheck shell=bash
# Runs a module of this folder, after installing ip and nft if they are missing.

faults_run() {
  local tools pair packages=()
  tools=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/..
  PATH=$PATH:/usr/sbin:/sbin
  for pair in ip:iproute2 nft:nftables setpriv:util-linux; do
    command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
  done
  if ((${#packages[@]} > 0)); then
    if ! command -v apt-get >/dev/null; then
      echo "error: install ${packages[*]}; there is no apt-get to do it with" >&2
      exit 1
    fi
    # shellcheck source=tools/toolchain/debian.sh
    source "$tools/toolchain/debian.sh"
    weft_apt_install "${packages[@]}" >&2 || exit
  fi
  # Only a process with one thread can enter a user namespace, and NumPy would start more.
  OPENBLAS_NUM_THREADS=1 exec "$tools/toolchain/run" reference \
    python -P -m "tools.faults.$1" "${@:2}"
}
