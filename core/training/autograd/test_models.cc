#include "core/training/autograd/test_models.h"

#include <algorithm>
#include <random>
#include <utility>

namespace weft::testing {

Tensor Row(const Floats& values) { return Tensor::Of<float>({1, std::ssize(values)}, values); }

Tensor Noise(Shape shape, int seed) {
  std::mt19937 random(seed);
  Tensor tensor = Tensor::Allocate(DType::kFloat32, std::move(shape)).value();
  std::ranges::generate(tensor.mutable_values<float>(),
                        [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return tensor;
}

GraphBuilder Diagonal(float a, float b) {
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {"batch", 2});
  const auto w = builder.Initializer("w", Tensor::Of<float>({2, 2}, {a, 0, 0, b}));
  builder.Output("y", builder.Op("MatMul", {x, w}));
  return builder;
}

GraphBuilder Perceptron(int64_t width) {
  GraphBuilder builder;
  auto value = builder.Input("x", DType::kFloat32, {"batch", width});
  const auto w1 = builder.Initializer("w1", Noise({width, width}, 1));
  const auto w2 = builder.Initializer("w2", Noise({width, width}, 2));
  value =
      builder.Op("Relu", {builder.Op("MatMul", {value, w1}, {}, {.stage = 0})}, {}, {.stage = 0});
  builder.Output("y", builder.Op("MatMul", {value, w2}, {}, {.stage = 1}));
  return builder;
}

Session Trainable(const GraphBuilder& builder, const Cluster& cluster,
                  const ParameterOptions& parameters) {
  return autograd::CreateSession(builder.Build(TestKernels()).value(), cluster, {}, parameters)
      .value();
}

Session TrainableOn(int worker, const GraphBuilder& builder, const Cluster& cluster,
                    const ParameterOptions& parameters) {
  return autograd::CreateSession(builder.Build(TestKernels()).value(), cluster,
                                 {.plan = {.pins = {{"*", worker}}}}, parameters)
      .value();
}

Buffer Record(const autograd::Context& context, const Session& session,
              const Feeds::mapped_type& x) {
  const autograd::Context::Scope scope(context);
  return session.RunAsync({{"x", x}}).value().at(0);
}

NamedFloats GradientsOf(const autograd::Context& context, const Session& session) {
  const std::map<std::string, Buffer> buffers = context.Gradients(session).value();
  NamedFloats gradients;
  for (const auto& [name, buffer] : buffers) {
    gradients[name] = buffer.TransferFromServer().value().ToVector<float>();
  }
  return gradients;
}

bool NothingIsLeft(const Cluster& cluster) {
  return Eventually([&] {
    return std::ranges::all_of(cluster.Stats().value(), [](const WorkerStats& stats) {
      return stats.contexts == 0 && stats.resident_buffers == 0;
    });
  });
}

}  // namespace weft::testing
