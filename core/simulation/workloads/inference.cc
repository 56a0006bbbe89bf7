#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/simulation/workloads/cluster_workload.h"
#include "core/simulation/workloads/random_graph.h"

namespace weft::simulation {
namespace {

constexpr std::string_view kStep = "step";

// A step that has started, and what it must make.
struct Step {
  std::vector<Buffer> outputs;
  Shape shape;
  std::vector<Values> expected;
  RunOptions options;
  Stopped stopped = Stopped::kNo;  // It, or a step that it feeds on.
};

class Inference final : public ClusterWorkload {
 public:
  explicit Inference(Trial& trial, Dice dice)
      : ClusterWorkload(trial),
        replicas_(RollReplicas(dice)),
        optimize_(dice.OneIn(2)),
        graph_(dice, workers() / replicas_),
        model_(graph_.Build()) {}

 private:
  void PlayOn(const Cluster& cluster, Dice dice) override {
    if (!session_) {
      const absl::StatusOr<Session> session = Session::Create(
          model_, cluster,
          {.plan = graph_.placement(), .replicas = replicas_, .optimize = optimize_});
      if (!trial_.Succeeded("loading", session.status())) return;
      session_ = *session;
    }
    std::vector<Step> steps;
    // The last round's value has been on its worker through all that has happened since.
    if (kept_) steps.push_back(*std::exchange(kept_, std::nullopt));
    for (int i = 0, count = dice.Between(2, 6); i < count; ++i) {
      if (std::optional<Step> step = Start(cluster, dice.For(i), steps)) {
        steps.push_back(*std::move(step));
      }
      for (const Step& step : steps) {
        if (step.options.cancellation && dice.OneIn(2)) step.options.cancellation->Cancel();
      }
    }
    for (; !steps.empty(); steps.pop_back()) {
      std::swap(steps[dice.Below(steps.size())], steps.back());
      Step& step = steps.back();
      if (step.options.cancellation) step.options.cancellation->Cancel();
      if (dice.OneIn(8)) {
        Abandon(std::move(step));
      } else if (Check(step, dice)) {
        kept_ = Step{std::move(step.outputs), step.shape, std::move(step.expected)};
      }
    }
  }

  void Drop() override {
    kept_.reset();
    session_.reset();
  }

  std::optional<Step> Start(const Cluster& cluster, Dice dice, const std::vector<Step>& earlier) {
    const Step* source =
        earlier.empty() || dice.OneIn(2) ? nullptr : &earlier[dice.Below(earlier.size())];
    Step step{.shape = {dice.Pick({0, 1, 1, 5, 5, 40, 40, 300}), graph_.columns()},
              .options = RollRunOptions(dice)};
    if (source != nullptr) step.shape = source->shape;
    step.stopped = MayStop(step.options);

    Feeds feeds;
    std::array<Values, 2> inputs;
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const std::string name = absl::StrCat("x", i);
      const int output = source == nullptr ? 0 : dice.Below(source->outputs.size());
      if (source != nullptr && !dice.OneIn(3) && IsSmall(source->expected[output])) {
        inputs[i] = source->expected[output];
        feeds.emplace(name, source->outputs[output]);
        step.stopped = std::max(step.stopped, source->stopped);
        continue;
      }
      inputs[i] = RollValues(dice, NumElements(step.shape));
      Tensor tensor = trial_.MakeTensor(step.shape, inputs[i]);
      if (!dice.OneIn(4)) {
        feeds.emplace(name, std::move(tensor));
        continue;
      }
      const absl::StatusOr<Buffer> put = cluster.TransferToServer(tensor, dice.Below(workers()));
      if (!trial_.Succeeded("upload", put.status())) return std::nullopt;
      feeds.emplace(name, *put);
    }
    step.expected = graph_.Evaluate(inputs);

    trial_.journal().NoteProgress("starting a step on " + FormatType(DType::kFloat32, step.shape));
    if (dice.OneIn(6)) {
      const absl::StatusOr<std::vector<Tensor>> outputs = session_->Run(feeds, step.options);
      if (trial_.Succeeded(kStep, outputs.status(), step.stopped)) Compare(step, *outputs);
      return std::nullopt;
    }
    absl::StatusOr<std::vector<Buffer>> outputs = session_->RunAsync(feeds, step.options);
    if (!outputs.ok()) {
      trial_.Succeeded(kStep, outputs.status(), step.stopped);
      return std::nullopt;
    }
    step.outputs = *std::move(outputs);
    return step;
  }

  static bool IsSmall(const Values& values) {
    return std::ranges::all_of(values,
                               [](float x) { return std::abs(x) <= RandomGraph::kLargestInput; });
  }

  // Its Buffers go, perhaps before they are made.
  void Abandon(Step step) {
    const Future<> ended = step.outputs.front().ready();
    step.outputs.clear();
    trial_.Succeeded("unread step", ended.Await(), step.stopped);
  }

  // Returns whether the step succeeded.
  bool Check(const Step& step, Dice& dice) {
    std::vector<Future<Tensor>> fetches;
    for (const Buffer& output : step.outputs) fetches.push_back(output.TransferFromServerAsync());
    if (dice.OneIn(4) && step.shape[0] > 0) CheckLastRow(step);
    absl::Status status;
    std::string difference;
    for (size_t i = 0; i < fetches.size(); ++i) {
      const absl::StatusOr<Tensor> output = fetches[i].Await();
      status.Update(output.status());
      if (output.ok()) difference += Difference(*output, step.shape, step.expected.at(i));
    }
    // What did arrive must be right, even if the rest did not.
    if (trial_.Succeeded(kStep, status, step.stopped) || !difference.empty()) {
      trial_.Expect(kStep, difference);
    }
    return status.ok();
  }

  void CheckLastRow(const Step& step) {
    const absl::StatusOr<Buffer> row = step.outputs.front().Slice({int64_t{-1}});
    trial_.Expect("slice", row.ok() ? row->TransferFromServer() : row.status(), {graph_.columns()},
                  std::span(step.expected.front()).last(graph_.columns()), step.stopped);
  }

  void Compare(const Step& step, const std::vector<Tensor>& outputs) {
    std::string difference;
    for (size_t i = 0; i < step.expected.size(); ++i) {
      difference += Difference(outputs.at(i), step.shape, step.expected[i]);
    }
    trial_.Expect(kStep, difference);
  }

  const int replicas_;
  const bool optimize_;
  const RandomGraph graph_;
  const Model model_;
  std::optional<Session> session_;
  std::optional<Step> kept_;
};

}  // namespace

std::unique_ptr<Workload> MakeInference(Trial& trial) {
  return std::make_unique<Inference>(trial, Dice(trial.scenario().seed).For(Topic::kModel));
}

}  // namespace weft::simulation
