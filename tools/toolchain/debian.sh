# shellcheck shell=bash
# Installs Debian packages. It needs root, or sudo.

weft_apt_install() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install --no-install-recommends "$@"
}
