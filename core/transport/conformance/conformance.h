// The conformance suite as a GoogleTest, with the two sides as threads of the test's process. That
// suits a transport that is linked into the test, a test double, and ThreadSanitizer. For two real
// processes, see conformance.bzl.
//
// Depend on //core/transport/conformance, put the plugin in the test's `data`, and write in any of
// its sources:
//
//   WEFT_CONFORMANCE_SUITE(Pigeon, {.transport = "pigeon"});
//
// A case is skipped only if it needs a capability, a GPU or a second process that is not there.

#ifndef CORE_TRANSPORT_CONFORMANCE_CONFORMANCE_H_
#define CORE_TRANSPORT_CONFORMANCE_CONFORMANCE_H_

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <tuple>

#include "core/transport/conformance/subject.h"
#include "core/transport/conformance/suite.h"
#include "core/transport/conformance/test_host.h"

namespace weft::conformance {

// The parameter's string names a case.
class Conformance : public ::testing::TestWithParam<std::tuple<Subject, std::string>> {
 public:
  static std::string NameOf(const ::testing::TestParamInfo<ParamType>& info) {
    return std::get<std::string>(info.param);
  }
};

inline void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.transport; }

}  // namespace weft::conformance

// `label` tells several instantiations apart. The rest is a braced initialiser of a Subject.
#define WEFT_CONFORMANCE_SUITE(label, ...)                                              \
  namespace weft_conformance_##label {                                                  \
    using ::weft::conformance::Conformance;                                             \
    INSTANTIATE_TEST_SUITE_P(                                                           \
        label, Conformance,                                                             \
        ::testing::Combine(::testing::Values(::weft::conformance::Subject __VA_ARGS__), \
                           ::testing::ValuesIn(::weft::conformance::CaseNames())),      \
        Conformance::NameOf);                                                           \
  }                                                                                     \
  static_assert(true)

#endif  // CORE_TRANSPORT_CONFORMANCE_CONFORMANCE_H_
