# shellcheck shell=bash
# Gets what this folder needs from Debian. It needs root.

_clusters_toolchain=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../toolchain
# shellcheck source=tools/toolchain/environment.sh
source "$_clusters_toolchain/environment.sh"
# shellcheck source=tools/toolchain/debian.sh
source "$_clusters_toolchain/debian.sh"
PATH=$PATH:/usr/sbin:/sbin

_clusters_require_apt() {
  command -v apt-get >/dev/null || weft_die "$1 comes from Debian, and there is no apt-get"
}

# Each argument is PROGRAM:PACKAGE. It installs the packages whose programs are missing.
clusters_install() {
  local pair packages=()
  for pair in "$@"; do
    command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
  done
  ((${#packages[@]} > 0)) || return 0
  _clusters_require_apt "${packages[*]}"
  weft_apt_install "${packages[@]}" >&2
}

# Prints a folder that holds Slurm and the libraries for it that this machine lacks. The packages are
# only unpacked: installing them would add users and a key, and start daemons now and at each boot.
clusters_slurm_root() (
  root=$WEFT_CACHE_DIR/slurm-1
  if [[ ! -d $root ]]; then
    _clusters_require_apt Slurm
    mkdir -p "$WEFT_CACHE_DIR" || exit
    work=$(mktemp -d "$root.XXXXXX") || exit
    trap 'rm -rf "$work"' EXIT
    weft_apt_install --download-only --reinstall -o Dir::Cache::archives="$work" \
      -o APT::Sandbox::User=root slurmctld slurmd slurm-client slurm-wlm-basic-plugins >&2 || exit
    for package in "$work"/*.deb; do dpkg -x "$package" "$work/root" || exit; done
    # Another run may have finished first.
    mv -T "$work/root" "$root" 2>/dev/null || [[ -d $root ]] || exit
  fi
  echo "$root"
)
