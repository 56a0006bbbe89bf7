#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/simulation/workloads/cluster_workload.h"
#include "core/training/trainer_testing.h"

namespace weft::simulation {
namespace {

using testing::Examples;
using testing::Tensors;

constexpr std::string_view kStep = "training step";
constexpr std::string_view kParameters = "parameters";

class Training final : public ClusterWorkload {
 public:
  Training(Trial& trial, Dice dice)
      : ClusterWorkload(trial),
        options_{.session = {.replicas = RollReplicas(dice)},
                 .loss = dice.Pick({Loss::kCrossEntropy, Loss::kMse}),
                 .optimizer = dice.Pick<Optimizer>({Sgd{.lr = 0.1, .momentum = 0.9}, AdamW()}),
                 .max_gradient_norm = dice.Pick({0.0, 0.1}),
                 .micro_batches = dice.Between(1, 3),
                 .bucket_bytes = dice.Pick<uint64_t>({64, 1 << 20})},
        rows_(dice.Pick({3, 12, 120})),
        model_(MakeNet(workers() / options_.session.replicas)),
        calm_(Trainer::Create(model_,
                              Cluster::InProcess(workers(), {.threads = trial.scenario().threads,
                                                             .connect_timeout = absl::Hours(1),
                                                             .peer_timeout = absl::Hours(1)})
                                  .value(),
                              options_)
                  .value()),
        history_{{0, calm_.Parameters().value()}} {}

 private:
  // A step's loss, and the parameters after it.
  struct Outcome {
    double loss;
    Tensors parameters;
  };

  static Model MakeNet(int stages) {
    return testing::Net({.stages = {0, std::min(1, stages - 1), std::min(2, stages - 1)}});
  }

  void PlayOn(const Cluster& cluster, Dice dice) override {
    if (!trainer_) {
      const absl::StatusOr<Trainer> trainer = Trainer::Create(model_, cluster, options_);
      if (!trial_.Succeeded("loading", trainer.status())) return;
      trainer_ = *trainer;
    }
    for (int count = dice.Between(1, 2); count > 0; --count) {
      const int64_t step = trainer_->steps() + 1;
      const auto [feeds, labels] = Batch(step);
      const RunOptions options = RollRunOptions(dice);
      if (options.cancellation) options.cancellation->Cancel();
      const absl::StatusOr<double> loss =
          trainer_->Step({{"x", trial_.Copy(feeds.at("x"))}}, trial_.Copy(labels), options);
      if (trial_.Succeeded(kStep, loss.status(), MayStop(options))) {
        const double expected = After(step).loss;
        trial_.Expect(kStep, *loss == expected ? ""
                                               : absl::StrFormat("the loss is %.17g, not %.17g",
                                                                 *loss, expected));
      } else if (absl::StrContains(loss.status().message(), "load a checkpoint")) {
        return Drop();  // The update was interrupted, so training starts over.
      }
    }
    // This also shows that a step which failed changed nothing.
    const absl::StatusOr<Tensors> actual = trainer_->Parameters();
    if (!trial_.Succeeded(kParameters, actual.status())) return;
    std::string difference;
    for (const auto& [name, expected] : After(trainer_->steps()).parameters) {
      difference += Difference(actual->at(name), expected.shape(), expected.values<float>());
    }
    trial_.Expect(kParameters, difference);
  }

  void Drop() override { trainer_.reset(); }

  Examples Batch(int64_t step) const {
    return testing::MakeExamples({rows_}, options_.loss, static_cast<int>(step));
  }

  const Outcome& After(int64_t step) {
    while (std::ssize(history_) <= step) {
      const auto [feeds, labels] = Batch(std::ssize(history_));
      const double loss = calm_.Step(feeds, labels).value();
      history_.push_back({loss, calm_.Parameters().value()});
    }
    return history_[step];
  }

  const TrainerOptions options_;
  const int64_t rows_;
  const Model model_;
  const Trainer calm_;  // On workers of its own, which use the in-process transport.
  std::vector<Outcome> history_;
  std::optional<Trainer> trainer_;
};

}  // namespace

std::unique_ptr<Workload> MakeTraining(Trial& trial) {
  return std::make_unique<Training>(trial, Dice(trial.scenario().seed).For(Topic::kModel));
}

}  // namespace weft::simulation
