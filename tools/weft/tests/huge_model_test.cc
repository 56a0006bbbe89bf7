#include <sys/resource.h>

#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

const RotationModel kRotation = {.width = 4096, .layers = 48, .batch = 2};  // 3 GiB.

// Written once for all the tests.
const std::string& ModelPath() {
  static const TempFolder folder;
  static const std::string path = kRotation.Write(folder.path());
  return path;
}

class HugeModelTest : public ::testing::TestWithParam<std::string> {
 protected:
  // This process is the client, so that its own peak can be told from its workers'.
  void ExpectEachHoldsItsShare(const Cluster& cluster, uint64_t streamed) {
    ASSERT_OK_AND_ASSIGN(const Model model, Model::Load(ModelPath()));
    ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model, cluster));
    ASSERT_OK_AND_ASSIGN(const auto outputs, session.Run({{"x", kRotation.Input()}}));
    EXPECT_TRUE(kRotation.IsRight(outputs[0]));

    ASSERT_OK_AND_ASSIGN(const auto workers, cluster.Stats());
    for (const WorkerStats& worker : workers) {
      EXPECT_GT(worker.peak_rss_bytes, share_ * 0.9);
      EXPECT_LT(worker.peak_rss_bytes, share_ * 1.25);
      EXPECT_EQ(worker.weight_bytes_streamed, streamed);
    }
    rusage client{};
    ASSERT_EQ(getrusage(RUSAGE_SELF, &client), 0);
    EXPECT_LT(client.ru_maxrss * kKiB, 256 * kMiB);
  }

  const uint64_t share_ = kRotation.weight_bytes() / 2;
  const ClusterOptions options_ = {.transports = {GetParam()}, .connect_timeout = kPatience};
};

INSTANTIATE_TEST_SUITE_P(All, HugeModelTest, ::testing::Values("shm", "tcp", "grpc"),
                         [](const auto& info) { return info.param; });

TEST_P(HugeModelTest, WorkersReadTheirShares) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, Cluster::Local(2, options_));
  ExpectEachHoldsItsShare(cluster, 0);
}

TEST_P(HugeModelTest, TheClientStreamsTheirShares) {
  const WorkerProcess first;
  const WorkerProcess second;
  ASSERT_OK_AND_ASSIGN(const Cluster cluster,
                       Cluster::Connect({first.address(), second.address()}, options_));
  ExpectEachHoldsItsShare(cluster, share_);
}

}  // namespace
}  // namespace weft::testing
