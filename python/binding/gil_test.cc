#include "python/binding/gil.h"

#include <gmock/gmock.h>

#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "core/base/testing.h"
#include "core/tensorweft.h"

namespace weft::python {
namespace {

using ::testing::ElementsAre;

// The two replicas of the Python tests, with Python's hook set and Python never started.
TEST(GilHook, LeavesAWaitAloneIfThereIsNoInterpreter) {
  InstallWaitHook();
  ASSERT_FALSE(Py_IsInitialized());
  ASSERT_TRUE(PyGILState_Check()) << "this is why initialisation is checked first";

  GraphBuilder builder;
  const GraphBuilder::Value x = builder.Input("x", DType::kFloat32, {2});
  builder.Output("y", builder.Op("AllReduce", {x}, {}, {.domain = "tensorweft"}));
  ASSERT_OK_AND_ASSIGN(const Model model, builder.Build());
  ASSERT_OK_AND_ASSIGN(const std::vector<Group> groups,
                       Group::Local(2, {.peer_timeout = testing::kPatience}));
  ASSERT_OK_AND_ASSIGN(const Session first, Session::Create(model, {.group = groups[0]}));
  ASSERT_OK_AND_ASSIGN(const Session second, Session::Create(model, {.group = groups[1]}));

  ASSERT_OK_AND_ASSIGN(const std::vector<Buffer> outputs,
                       first.RunAsync({{"x", Tensor::Of<float>({2}, {1, 2})}}));
  const std::jthread other([&] {
    absl::SleepFor(absl::Milliseconds(200));  // Several of the wait's slices.
    EXPECT_FALSE(outputs[0].is_ready());
    EXPECT_OK(second.Run({{"x", Tensor::Of<float>({2}, {10, 20})}}));
  });
  ASSERT_OK_AND_ASSIGN(const Tensor sum, outputs[0].TransferFromServer());
  EXPECT_THAT(sum.ToVector<float>(), ElementsAre(11, 22));
}

}  // namespace
}  // namespace weft::python
