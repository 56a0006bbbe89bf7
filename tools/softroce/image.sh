# shellcheck shell=bash
# Says where the guest's image is kept, and what is missing to boot it.

# Bazel gives a test a HOME of its own, which holds nothing.
_softroce_home=${HOME:-}
[[ -z ${TEST_TMPDIR:-} ]] || _softroce_home=$(getent passwd "$(id -u)" | cut -d: -f6)
# Raise the number when the image's contents change.
# shellcheck disable=SC2034
softroce_image=${WEFT_CACHE_DIR:-${XDG_CACHE_HOME:-$_softroce_home/.cache}/tensorweft}/softroce-1

PATH=$PATH:/usr/sbin:/sbin

# Prints the Debian packages that are missing. The guest runs this machine's own ip, rdma and nft.
softroce_missing_packages() {
  local pair
  for pair in qemu-system-x86_64:qemu-system-x86 cpio:cpio rdma:iproute2 nft:nftables; do
    command -v "${pair%:*}" >/dev/null || echo "${pair#*:}"
  done
  compgen -G '/usr/lib/*/libibverbs/librxe-*.so' >/dev/null || echo ibverbs-providers
  compgen -G '/usr/lib/*/librdmacm.so.1' >/dev/null || echo librdmacm1
}
