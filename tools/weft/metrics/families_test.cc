#include "tools/weft/metrics/families.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <prometheus/text_serializer.h>

#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace weft::cli {
namespace {

using internal::WorkerSnapshot;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;

std::vector<std::string> Lines(const WorkerSnapshot& worker) {
  const metrics::Families families = FamiliesOf(worker, absl::FromUnixSeconds(1234));
  return absl::StrSplit(prometheus::TextSerializer().Serialize(families), '\n');
}

TEST(FamiliesTest, EachFigureHasItsOwnName) {
  const WorkerSnapshot worker = {.is_draining = true,
                                 .compute_threads = 2,
                                 .rss_bytes = 3,
                                 .bytes_in_use = 4,
                                 .memory_limit = 5,
                                 .device = "cuda:1",
                                 .device_bytes_in_use = 6,
                                 .device_free_bytes = 7,
                                 .models = 8,
                                 .steps_in_flight = 9,
                                 .clients_served = 11,
                                 .steps = {.succeeded = 12, .failed = 13},
                                 .traffic = {{"tcp", {.sent = 14, .received = 15}}}};
  EXPECT_THAT(Lines(worker), IsSupersetOf({
                                 "process_start_time_seconds 1234",
                                 "weft_draining 1",
                                 "weft_compute_threads 2",
                                 "process_resident_memory_bytes 3",
                                 "weft_memory_used_bytes 4",
                                 "weft_memory_limit_bytes 5",
                                 R"(weft_device_memory_used_bytes{device="cuda:1"} 6)",
                                 R"(weft_device_memory_free_bytes{device="cuda:1"} 7)",
                                 "weft_stages 8",
                                 "weft_steps_in_flight 9",
                                 "weft_clients_served_total 11",
                                 R"(weft_steps_total{outcome="succeeded"} 12)",
                                 R"(weft_steps_total{outcome="failed"} 13)",
                                 R"(weft_tensor_sent_bytes_total{transport="tcp"} 14)",
                                 R"(weft_tensor_received_bytes_total{transport="tcp"} 15)",
                                 R"(weft_peers{transport="tcp"} 0)",
                             }));
}

TEST(FamiliesTest, WhatAWorkerLacksIsAbsentAndNotZero) {
  EXPECT_THAT(Lines({}), Each(Not(HasSubstr("weft_memory_limit"))));
  EXPECT_THAT(Lines({}), Each(Not(HasSubstr("weft_device"))));
}

TEST(FamiliesTest, BucketsAreCumulative) {
  WorkerSnapshot worker = {.steps = {.succeeded = 7, .time = absl::Milliseconds(500'500)}};
  worker.steps.buckets[0] = 2;
  worker.steps.buckets[8] = 4;
  worker.steps.buckets.back() = 1;
  EXPECT_THAT(Lines(worker), IsSupersetOf({
                                 R"(weft_step_duration_seconds_bucket{le="0.3"} 2)",
                                 R"(weft_step_duration_seconds_bucket{le="1"} 6)",
                                 R"(weft_step_duration_seconds_bucket{le="300"} 6)",
                                 R"(weft_step_duration_seconds_bucket{le="+Inf"} 7)",
                                 "weft_step_duration_seconds_count 7",
                                 "weft_step_duration_seconds_sum 500.5",
                             }));
}

TEST(FamiliesTest, ClientsAreSummedAndNeverNamed) {
  WorkerSnapshot worker;
  for (int i = 1; i <= 3; ++i) {
    worker.clients.push_back({
        .name = "secret client",
        .workers = {"secret:7070"},
        .buffers = 2,
        .operations = {{.age = absl::Hours(1), .is_step = false, .state = "secret load"},
                       {.age = absl::Seconds(i), .is_step = true, .state = "secret node"}},
        .peers = {{.transport = "shm", .rejected = {"gdr: secret"}}},
    });
  }
  EXPECT_THAT(Lines(worker),
              IsSupersetOf({"weft_clients 3", "weft_buffers 6", "weft_oldest_step_age_seconds 3",
                            R"(weft_peers{transport="shm"} 3)"}));
  EXPECT_THAT(Lines(worker), Each(Not(HasSubstr("secret"))));
}

TEST(FamiliesTest, ALabelStaysPlainText) {
  const WorkerSnapshot worker = {.traffic = {{"a\"} 1\n\x1b\xff", {.sent = 5}}}};
  EXPECT_THAT(Lines(worker),
              Contains(R"(weft_tensor_sent_bytes_total{transport="a\"} 1\\n\\x1b\\xff"} 5)"));
}

}  // namespace
}  // namespace weft::cli
