# shellcheck shell=bash
# Installs Debian packages. It needs root, or sudo.

_weft_apt() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" "$@"
}

weft_apt_update() { _weft_apt update; }

weft_apt_install() {
  weft_apt_update
  _weft_apt install --no-install-recommends "$@"
}
