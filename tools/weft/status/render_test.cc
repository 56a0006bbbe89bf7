#include "tools/weft/status/render.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "core/base/units.h"

namespace weft::cli {
namespace {

using internal::ClientSnapshot;
using internal::WorkerSnapshot;

// A pipeline of two workers, which the survey names in the other order, and a third that is dead.
Surveyed Example() {
  const ClientSnapshot client{.id = 7,
                              .name = "serve (pid 41 on head)",
                              .age = absl::Minutes(5),
                              .workers = {"a:1", "b:1"}};
  ClientSnapshot first = client;
  first.models = 1;
  first.operations = {{57, absl::Seconds(3.2), true, R"(running node "conv" (Conv))"}};
  first.peers = {{1, "tcp", "", {"shm: another machine"}, {2048, 0}}, {2, "shm", "", {}, {0, 512}}};
  ClientSnapshot second = client;
  second.rank = 1;
  second.models = 1;
  second.buffers = 2;
  second.operations = {{57, absl::Seconds(3.2), true, R"(waiting for "h" from worker 0)"},
                       {58, absl::Milliseconds(4), false, "loading a model"}};
  second.peers = {{0, "tcp", "", {"shm: another machine"}, {0, 2048}},
                  {2, "tcp", "", {"shm: another machine"}, {40, 0}}};
  const WorkerSnapshot worker{
      .uptime = absl::Hours(3),
      .compute_threads = 8,
      .rss_bytes = 64 * kMiB,
      .bytes_in_use = 12 * kMiB,
      .steps_in_flight = 1,
      .steps = {.succeeded = 4, .failed = 1, .time = absl::Milliseconds(10)}};
  WorkerSnapshot a = worker;
  a.memory_limit = kGiB;
  a.clients = {first};
  WorkerSnapshot b = worker;
  b.is_draining = true;
  b.clients = {second};
  return {{"b:1", b}, {"a:1", a}, {"c:1", absl::UnavailableError("cannot reach c:1: refused")}};
}

TEST(StatusRenderTest, PutsAClientTogetherFromItsWorkers) {
  EXPECT_EQ(StatusAsText(Example()), R"(3 workers, 1 client, 1 step in flight

address  state        up     memory           resident  in flight  done  failed  mean step  device
b:1      draining     3.0 h  12 MiB           64 MiB    1          4     1       2.5 ms     cpu, 8 threads
a:1      serving      3.0 h  12 MiB of 1 GiB  64 MiB    1          4     1       2.5 ms     cpu, 8 threads
c:1      unreachable

cannot reach c:1: refused

client serve (pid 41 on head), connected for 5 min

  worker  address  models  buffers
  0       a:1      1       0
  1       b:1      1       2

  operation  worker  age     state
  57         0       3.2 s   running node "conv" (Conv)
             1       3.2 s   waiting for "h" from worker 0
  58         1       4.0 ms  loading a model

  pair         transport  sent   sent back
  0 -> 1       tcp        2 KiB  0 B
  0 -> client  shm        0 B    512 B
  1 -> client  tcp        40 B   0 B

  0 -> 1, 1 -> client passed over shm: another machine
)");
}

TEST(StatusRenderTest, ShowsOnlyTheOldestOperations) {
  Surveyed workers = Example();
  for (uint64_t id = 100; id < 120; ++id) {
    workers[0].snapshot->clients[0].operations.push_back({id, absl::Seconds(1), true, "queued"});
  }
  const std::string text = StatusAsText(workers);
  EXPECT_TRUE(absl::StrContains(text, "21 steps in flight")) << text;
  EXPECT_TRUE(absl::StrContains(text, "\n  107 ")) << text;
  EXPECT_TRUE(absl::StrContains(text, "queued\n  and 12 more\n")) << text;
}

TEST(StatusRenderTest, TextFromModelsAndPeersStaysPlain) {
  const std::string hostile = "\"<&\x1b[2J\n\xff";
  const ClientSnapshot client{.name = hostile,
                              .workers = {hostile},
                              .transports = {hostile},
                              .operations = {{.state = hostile}},
                              .peers = {{1, hostile, hostile, {hostile}}}};
  const Surveyed workers = {
      {hostile, WorkerSnapshot{.device = hostile, .clients = {client}, .traffic = {{hostile, {}}}}},
      {hostile, absl::UnavailableError(hostile)}};

  const std::string text = StatusAsText(workers);
  EXPECT_TRUE(
      std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }));
  EXPECT_FALSE(absl::StrContains(text, "[2J\n")) << text;
  const auto json = nlohmann::json::parse(StatusAsJson(workers));
  EXPECT_EQ(json["workers"][0]["clients"][0]["operations"][0]["state"],
            "\"<&\x1b[2J\n\xef\xbf\xbd");
}

}  // namespace
}  // namespace weft::cli
