// A Trainer whose transport breaks while its workers live.

#include "core/base/testing.h"
#include "core/comm/fragile_transport.h"
#include "core/training/trainer_testing.h"

namespace weft::testing {
namespace {

using comm::FragileTransport;

// Wide enough that no tensor of it fits in an offer.
constexpr int64_t kWidth = 32;

// y = tanh(x * tied) * tied, on two stages.
Model Tied() {
  GraphBuilder builder;
  const auto tied = builder.Initializer("tied", Noise({kWidth, kWidth}, 0));
  auto y = builder.Input("x", DType::kFloat32, {"batch", kWidth});
  y = builder.Op("Tanh", {builder.Op("MatMul", {y, tied}, {}, {.stage = 0})}, {}, {.stage = 0});
  builder.Output("y", builder.Op("MatMul", {y, tied}, {}, {.stage = 1}));
  return builder.Build().value();
}

TEST(ThreadsFailover, ATrainerThatRepeatsTheFailedStepEndsWithTheSameBits) {
  static auto* const fragile =
      new FragileTransport(*TransportRegistry::Default(), "fragile", "shm");
  const Tensor x = Noise({64, kWidth}, 1);
  int failures = 0;
  const auto train = [&](int moment) -> absl::StatusOr<Tensors> {
    fragile->Mend();
    WEFT_ASSIGN_OR_RETURN(const Cluster cluster,
                          Cluster::InProcess(4, {.transports = {"fragile", "inproc"},
                                                 .threads = 1,
                                                 .connect_timeout = kPatience,
                                                 .peer_timeout = kPatience}));
    WEFT_ASSIGN_OR_RETURN(const Trainer trainer, Trainer::Create(Tied(), cluster,
                                                                 {.session = {.replicas = 2},
                                                                  .loss = Loss::kMse,
                                                                  .optimizer = AdamW(),
                                                                  .micro_batches = 1}));
    fragile->BreakAt(moment, static_cast<FragileTransport::Way>(moment % 4));
    while (trainer.steps() < 4) {
      const absl::Status status = trainer.Step({{"x", x}}, x, {.timeout = kPatience}).status();
      if (status.ok()) continue;
      if (!FailsWith(status, {"over fragile, which broke"})) return absl::Status(status);
      ++failures;
    }
    WEFT_ASSIGN_OR_RETURN(const std::vector<WorkerStats> stats, cluster.Stats());
    for (const PeerStats& peer : stats[0].peers) {
      if (peer.peer != 1) continue;
      EXPECT_EQ(peer.transport, moment == 0 ? "fragile" : "inproc");
    }
    return trainer.Parameters();
  };

  const absl::StatusOr<Tensors> unbroken = train(0);
  for (int moment = 1; moment < 130 && !HasFailure(); moment += 3) {
    SCOPED_TRACE(moment);
    ExpectSameBits(train(moment), unbroken);
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace weft::testing
