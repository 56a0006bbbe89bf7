// The parts of `weft plan --svg`. Whole pictures are parsed in acceptance/picture_test.py.

#include <random>

#include "absl/strings/str_split.h"
#include "core/base/testing.h"
#include "tools/weft/picture/bundles.h"
#include "tools/weft/picture/forecast.h"
#include "tools/weft/picture/svg.h"

namespace weft::cli {
namespace {

TEST(ShortenTest, KeepsBothEndsAndWholeCharacters) {
  EXPECT_EQ(Shorten("0123456789", 10), "0123456789");
  EXPECT_EQ(Shorten("0123456789", 7), "01…6789");
  EXPECT_EQ(Shorten("一二三四五六七八", 8), "一…七八");
  EXPECT_EQ(Shorten("a\n\xff", 10), R"(a\n\xff)");
  EXPECT_EQ(Shorten("abc", 0), "…");
}

TEST(BundlesTest, HoldEveryEdgeOnceAndShareNoStretchOfALane) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Plan plan;
    uint64_t bytes = 0;
    for (int i = static_cast<int>(random() % 30); i > 0; --i) {
      const int from = static_cast<int>(random() % 12);
      plan.edges.push_back({"v", from, from + 1 + static_cast<int>(random() % 4), random()});
      bytes += plan.edges.back().bytes;
    }
    const std::vector<Bundle> bundles = BundleEdges(plan);
    size_t edges = 0;
    for (const Bundle& a : bundles) {
      edges += a.edges.size();
      bytes -= a.bytes;
      EXPECT_GE(a.edges.front().bytes, a.edges.back().bytes);
      for (const Bundle& b : bundles) {
        if (&a == &b) continue;
        EXPECT_FALSE(a.from == b.from && a.to == b.to);
        if (!a.skips() || !b.skips() || a.from > b.to || b.from > a.to) continue;
        EXPECT_EQ(a.lane == b.lane, a.from == b.from) << "trial " << trial;
      }
    }
    EXPECT_EQ(edges, plan.edges.size());
    EXPECT_EQ(bytes, 0);
  }
}

// From stage 0 to stage 1, or the error.
std::string Expected(std::string_view flags, bool has_rdma = false, int gpus = 0) {
  const auto if_there = [](bool is_there) {
    return is_there ? absl::OkStatus() : absl::UnavailableError("no hardware");
  };
  const TransportForecast::Machine machine = {{{.name = "inproc"},
                                               {.name = "nccl", .availability = if_there(gpus > 0)},
                                               {.name = "shm"},
                                               {.name = "gdr", .availability = if_there(has_rdma)},
                                               {.name = "tcp"},
                                               {.name = "grpc"}},
                                              gpus};
  const std::string line = absl::StrCat("plan m ", flags);
  const std::vector<std::string_view> words = absl::StrSplit(line, ' ');
  const auto forecast = TransportForecast::Make(ParseArguments(words).value(), machine);
  return forecast.ok() ? forecast->Between(0, 1) : forecast.status().ToString();
}

TEST(ForecastTest, SharesMemoryOnlyWithinAMachine) {
  EXPECT_EQ(Expected("--local 2"), "shm");
  EXPECT_EQ(Expected("--cluster a:1,A:2"), "shm");
  EXPECT_EQ(Expected("--cluster localhost:1,127.0.0.2:2"), "shm");
  EXPECT_EQ(Expected("--cluster a:1,b:1"), "tcp");
  EXPECT_EQ(Expected("--cluster a:1,b:1", /*has_rdma=*/true), "gdr");
  EXPECT_EQ(Expected("--cluster a:1,a:2,b:1,c:1 --replicas 2"), "shm or tcp");
}

TEST(ForecastTest, KeepsToTheTransportsThatAreNamed) {
  EXPECT_EQ(Expected("--local 2 --transport grpc,shm"), "grpc");
  EXPECT_EQ(Expected("--local 2 --transport gdr,tcp"), "tcp");
  EXPECT_EQ(Expected("--cluster a:1,b:1 --transport gdr,tcp"), "gdr");
  EXPECT_EQ(Expected("--cluster a:1,b:1 --transport shm"), "none");
  EXPECT_TRUE(Expected("--local 2 --transport udp").starts_with("NOT_FOUND"));
}

TEST(ForecastTest, LeavesWhatDoesNotEncryptUnderTls) {
  EXPECT_EQ(Expected("--cluster a:1,b:1 --tls-cert c", /*has_rdma=*/true), "grpc");
  EXPECT_EQ(Expected("--cluster a:1,a:2 --tls-cert c"), "shm");
  EXPECT_EQ(Expected("--cluster a:1,b:1 --tls-cert c --transport tcp"), "tcp");
}

TEST(ForecastTest, FormsATeamOnlyWithAGpuForEachWorker) {
  EXPECT_EQ(Expected("--local 2 --device cuda", false, /*gpus=*/2), "nccl + shm");
  EXPECT_EQ(Expected("--local 2 --device cuda --transport nccl", false, /*gpus=*/2), "nccl + shm");
  EXPECT_EQ(Expected("--local 2 --device cuda --transport tcp", false, /*gpus=*/2), "tcp");
  EXPECT_EQ(Expected("--local 2 --device cuda", false, /*gpus=*/1), "shm");
  EXPECT_EQ(Expected("--local 2 --device cuda:0", false, /*gpus=*/2), "shm");
  EXPECT_EQ(Expected("--local 2", false, /*gpus=*/2), "shm");
}

}  // namespace
}  // namespace weft::cli
