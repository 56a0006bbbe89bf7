#include "core/training/autograd.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/session/graph_builder.h"
#include "core/simulation/workloads/cluster_workload.h"

namespace weft::simulation {
namespace {

constexpr std::string_view kPass = "autograd pass";
constexpr int64_t kColumns = 48;

std::string WeightName(int stage) { return absl::StrCat("w", stage); }

// A forward pass that has started: the model, applied `depth` times to `x`.
struct Pass {
  autograd::Context context;
  Shape shape;
  Values x;
  int depth = 1;
  std::optional<Buffer> y;
};

// The model is y = x * w0 * w1 * ..., by columns, with a weight on each worker.
class Autograd final : public ClusterWorkload {
 public:
  Autograd(Trial& trial, Dice dice) : ClusterWorkload(trial) {
    GraphBuilder builder;
    GraphBuilder::Value value = builder.Input("x", DType::kFloat32, {"rows", kColumns});
    for (int stage = 0; stage < workers(); ++stage) {
      Values& weight = weights_.emplace_back(kColumns);
      for (float& element : weight) element = dice.Pick({-2.0F, -1.0F, 1.0F, 2.0F});
      const auto w = builder.Initializer(WeightName(stage), Tensor::Of<float>({kColumns}, weight));
      value = builder.Op("Mul", {value, w}, {}, {.stage = stage});
    }
    builder.Output("y", value);
    model_ = builder.Build().value();
  }

 private:
  void PlayOn(const Cluster& cluster, Dice dice) override {
    if (!session_) {
      const absl::StatusOr<Session> session = autograd::CreateSession(*model_, cluster);
      if (!trial_.Succeeded("loading", session.status())) return;
      session_ = *session;
    }
    std::vector<Pass> passes(dice.Between(1, 3));
    for (Pass& pass : passes) Forward(pass, dice);
    for (; !passes.empty(); passes.pop_back()) {
      std::swap(passes[dice.Below(passes.size())], passes.back());
      if (!passes.back().y) continue;
      if (!dice.OneIn(4)) {
        Backward(passes.back(), dice);
        continue;
      }
      const Future<> ended = passes.back().y->ready();
      passes.back() = {};  // Perhaps while it runs.
      trial_.Succeeded("abandoned pass", ended.Await(), Stopped::kPerhaps);
    }
  }

  void Drop() override { session_.reset(); }

  void Forward(Pass& pass, Dice& dice) {
    pass.shape = {dice.Pick({1, 10, 100}), kColumns};
    pass.x = RollValues(dice, NumElements(pass.shape), 5);
    pass.depth = dice.Between(1, 2);
    const autograd::Context::Scope scope(pass.context);
    Feeds feeds = {{"x", trial_.MakeTensor(pass.shape, pass.x)}};
    for (int i = 0; i < pass.depth; ++i) {
      const absl::StatusOr<std::vector<Buffer>> outputs = session_->RunAsync(feeds);
      if (!outputs.ok()) {
        trial_.Succeeded(kPass, outputs.status());
        return pass.y.reset();
      }
      pass.y = outputs->front();
      feeds = {{"x", *pass.y}};
    }
  }

  void Backward(const Pass& pass, Dice& dice) {
    const Values dy = RollValues(dice, NumElements(pass.shape), 5);
    const RunOptions options = RollRunOptions(dice);
    if (options.cancellation) options.cancellation->Cancel();
    const absl::Status status =
        pass.context.Backward({*pass.y}, {trial_.MakeTensor(pass.shape, dy)}, options);
    if (!trial_.Succeeded(kPass, status, MayStop(options))) return;
    const auto gradients = pass.context.Gradients(*session_);
    if (!trial_.Succeeded(kPass, gradients.status())) return;
    std::string difference;
    for (int stage = 0; stage < workers(); ++stage) {
      const absl::StatusOr<Tensor> actual = gradients->at(WeightName(stage)).TransferFromServer();
      if (!trial_.Succeeded(kPass, actual.status())) return;
      difference += Difference(*actual, {kColumns}, Gradient(pass, dy, stage));
    }
    trial_.Expect(kPass, difference);
  }

  // y is a multiple of w to the power `depth`, so dy/dw = depth * y / w.
  Values Gradient(const Pass& pass, const Values& dy, int stage) const {
    Values gradient(kColumns);
    for (size_t i = 0; i < dy.size(); ++i) {
      const size_t column = i % kColumns;
      float y = pass.x[i];
      for (int layer = 0; layer < pass.depth; ++layer) {
        for (const Values& weight : weights_) y *= weight[column];
      }
      gradient[column] += dy[i] * static_cast<float>(pass.depth) * y / weights_[stage][column];
    }
    return gradient;
  }

  std::vector<Values> weights_;
  std::optional<Model> model_;
  std::optional<Session> session_;
};

}  // namespace

std::unique_ptr<Workload> MakeAutograd(Trial& trial) {
  return std::make_unique<Autograd>(trial, Dice(trial.scenario().seed).For(Topic::kModel));
}

}  // namespace weft::simulation
