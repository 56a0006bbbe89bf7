// The cases that every transport must pass, and how to run one between two threads. To run them
// between two processes, see process_pair.h.

#ifndef CORE_TRANSPORT_CONFORMANCE_SUITE_H_
#define CORE_TRANSPORT_CONFORMANCE_SUITE_H_

#include <string>
#include <string_view>
#include <vector>

#include "core/transport/conformance/subject.h"

namespace weft::conformance {

// The first case. If it fails, so would every other.
inline constexpr std::string_view kConnectsCase = "Connects";

// In the order in which they should run.
std::vector<std::string> CaseNames();

// A transport that crashes or never returns takes this process with it.
CaseResult RunOnThreads(const Subject& subject, std::string_view name);

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_SUITE_H_
