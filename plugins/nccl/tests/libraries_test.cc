// The real libraries, which load without a driver, and the reasons for being unavailable.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>
#include <map>
#include <string>

#include "core/base/testing.h"
#include "core/transport/conformance/test_host.h"
#include "core/transport/registry.h"
#include "plugins/nccl/api.h"

namespace weft::plugin::nccl {
namespace {

// The CUDA runtime is loaded once in a process, so each case gets a process of its own.
void ExpectReason(const std::map<std::string, std::string>& variables, const std::string& pattern,
                  const conformance::TestHost::Settings& settings = {}) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto create = [&] {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    const auto host =
        conformance::TestHost::Create(*TransportRegistry::Default(), "nccl", settings);
    std::cerr << host.status();
    std::_Exit(0);
  };
  EXPECT_EXIT(create(), ::testing::ExitedWithCode(0), pattern);
}

TEST(Libraries, TheRealNcclHasEveryFunctionOfTheTable) {
  const absl::StatusOr<NcclApi> api =
      cuda::LoadTable<NcclApi>({"REAL_NCCL_LIBRARY", "libnccl.so.2"});
  ASSERT_OK(api);
  int version = 0;
  ASSERT_EQ(api->ncclGetVersion(&version), ncclSuccess);
  EXPECT_EQ(version, NCCL_VERSION_CODE);
  EXPECT_THAT(api->ncclGetErrorString(ncclRemoteError), ::testing::HasSubstr("remote process"));
}

TEST(Libraries, TheRealRuntimeHasEveryFunctionButNoGpuHere) {
  ExpectReason({{"WEFT_CUDA_RUNTIME_LIBRARY", std::getenv("REAL_CUDA_RUNTIME_LIBRARY")},
                {"CUDA_VISIBLE_DEVICES", ""}},
               "no NVIDIA driver|shows no GPU");
}

TEST(Libraries, SaysWhatIsMissing) {
  ExpectReason({}, "^OK");
  ExpectReason({{"WEFT_CUDA_RUNTIME_LIBRARY", "/absent"}}, "/absent.*WEFT_CUDA_RUNTIME_LIBRARY");
  ExpectReason({{"WEFT_NCCL_LIBRARY", "/absent"}}, "/absent.*install libnccl.so.2");
  ExpectReason({{"WEFT_NCCL_LIBRARY", "libm.so.6"}}, "lacks ncclAllGather");
  ExpectReason({{"NCCL_COMM_BLOCKING", "1"}}, "NCCL_COMM_BLOCKING is 1");
  ExpectReason({}, "nccl.timeout_ms is \"soon\"", {{"timeout_ms", "soon"}});
  ExpectReason({}, "nccl.timeout_ms is \"0\"", {{"timeout_ms", "0"}});
}

}  // namespace
}  // namespace weft::plugin::nccl
