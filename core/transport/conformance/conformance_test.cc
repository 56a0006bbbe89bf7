#include "core/transport/conformance/conformance.h"

namespace weft::conformance {
namespace {

TEST_P(Conformance, Case) {
  const auto& [subject, name] = GetParam();
  const CaseResult result = RunOnThreads(subject, name);
  if (result.verdict == CaseResult::Verdict::kSkipped) GTEST_SKIP() << result.reason;
  EXPECT_TRUE(result.verdict == CaseResult::Verdict::kPassed) << result.reason;
}

}  // namespace
}  // namespace weft::conformance
