// What the tests of errors that say who waits for what have in common.

#ifndef CORE_SESSION_DIAGNOSIS_TESTS_SUPPORT_H_
#define CORE_SESSION_DIAGNOSIS_TESTS_SUPPORT_H_

#include <gtest/gtest.h>

#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/session/tests/cluster_fixture.h"

namespace weft::testing {

inline constexpr absl::Duration kShort = absl::Milliseconds(50);

// Succeeds once `attempt` runs into a deadline whose error has all of `words`. On a busy machine a
// short deadline may come before the others have got as far as they will, so it tries again.
::testing::AssertionResult TimesOutWith(absl::FunctionRef<absl::Status()> attempt,
                                        std::initializer_list<std::string_view> words);

// A cluster of threads whose workers can be taken away one by one.
struct MortalCluster {
  explicit MortalCluster(int size,
                         const std::shared_ptr<const KernelRegistry>& kernels = TestKernels());

  std::vector<std::unique_ptr<Worker>> workers;
  Cluster cluster;
};

// One row of two ones.
Tensor Ones();

}  // namespace weft::testing

#endif  // CORE_SESSION_DIAGNOSIS_TESTS_SUPPORT_H_
