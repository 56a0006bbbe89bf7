// A plugin from a release whose ABI has another version.

#include "core/transport/sdk/abi.h"

const WeftPlugin* WeftGetTransportPlugin() {
  static const WeftPlugin kPlugin = {sizeof kPlugin, WEFT_TRANSPORT_ABI_VERSION + 1, 1, "future"};
  return &kPlugin;
}
