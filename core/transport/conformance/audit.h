// Watches a plugin at the C ABI, where the C++ face cannot see: a host frees a callback's context
// when it is called, so a second call would corrupt memory in place of being reported.

#ifndef CORE_TRANSPORT_CONFORMANCE_AUDIT_H_
#define CORE_TRANSPORT_CONFORMANCE_AUDIT_H_

#include <memory>

#include "core/transport/conformance/referee.h"
#include "core/transport/sdk/abi.h"

namespace weft::conformance {

// A table that forwards to `plugin`. A callback that fires twice is a fault. Each call is Open with
// `referee` until it returns.
//
// A plugin may call back at any time, so nothing here is ever freed. Keep the result reachable.
const WeftPlugin* Audit(const WeftPlugin& plugin, std::shared_ptr<Referee> referee);

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_AUDIT_H_
