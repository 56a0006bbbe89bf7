// RandomUniform, RandomNormal, their Like forms, Bernoulli, Multinomial, and Dropout when it drops.
//
// Every run of a node draws afresh. With a `seed`, its n-th run is the same in every session.

#include "core/kernels/random.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <functional>
#include <memory>
#include <numbers>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "core/kernels/cast.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"

namespace weft::kernels {
namespace {

// The standard fixes this engine's output, but not that of its distributions.
using Engine = std::mt19937_64;

// In [0, 1), with as many bits as float32 holds unless `dtype` is float64.
double Uniform(Engine& engine, DType dtype = DType::kFloat64) {
  if (dtype == DType::kFloat64) return static_cast<double>(engine() >> 11) * 0x1p-53;
  return static_cast<double>(engine() >> 40) * 0x1p-24;
}

// By the Box-Muller transform.
double Normal(Engine& engine) {
  const double radius = std::sqrt(-2 * std::log(1 - Uniform(engine)));
  return radius * std::cos(2 * std::numbers::pi * Uniform(engine));
}

using Draw = std::function<absl::Status(Engine&, KernelContext&)>;

class RandomKernel final : public Kernel {
 public:
  RandomKernel(uint32_t seed, Draw draw) : seed_(seed), draw_(std::move(draw)) {}

  absl::Status Compute(KernelContext& context) const override {
    const uint64_t run = runs_.fetch_add(1, std::memory_order_relaxed);
    std::seed_seq seeds = {seed_, static_cast<uint32_t>(run), static_cast<uint32_t>(run >> 32)};
    Engine engine(seeds);
    return draw_(engine, context);
  }

 private:
  uint32_t seed_;
  Draw draw_;
  mutable std::atomic<uint64_t> runs_ = 0;
};

KernelOr MakeRandom(const KernelSetup& setup, Draw draw) {
  if (!setup.attributes().Has("seed")) {
    return std::make_unique<RandomKernel>(std::random_device()(), std::move(draw));
  }
  WEFT_ASSIGN_OR_RETURN(const float seed, setup.attributes().Get<float>("seed"));
  return std::make_unique<RandomKernel>(std::bit_cast<uint32_t>(seed), std::move(draw));
}

// The shape, and the type unless it is given, are those of the input if there is one.
KernelOr CreateNoise(bool normal, KernelSetup& setup) {
  const Attributes& attributes = setup.attributes();
  WEFT_ASSIGN_OR_RETURN(const double a, attributes.Get<float>(normal ? "mean" : "low", 0));
  WEFT_ASSIGN_OR_RETURN(const double b, attributes.Get<float>(normal ? "scale" : "high", 1));
  const bool like = setup.has_input(0);
  WEFT_ASSIGN_OR_RETURN(const DType wanted,
                        ReadType(setup, "dtype", like ? DType::kUnknown : DType::kFloat32));
  std::vector<int64_t> dims;
  if (!like) {
    WEFT_ASSIGN_OR_RETURN(dims, attributes.Get<std::vector<int64_t>>("shape"));
  }
  return MakeRandom(setup, [=](Engine& engine, KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    const DType dtype = wanted == DType::kUnknown ? x.dtype() : wanted;
    if (!IsReal(dtype)) return InvalidArgument("the output would be ", dtype, ", but must be real");
    WEFT_ASSIGN_OR_RETURN(
        Tensor out,
        Tensor::Allocate(DType::kFloat64, like ? x.shape() : Shape(dims.begin(), dims.end()),
                         context.allocator()));
    for (double& value : out.mutable_values<double>()) {
      value = a + (normal ? b * Normal(engine) : (b - a) * Uniform(engine, dtype));
    }
    return SetConverted(context, 0, out, dtype);
  });
}

KernelOr CreateBernoulli(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const DType wanted, ReadType(setup, "dtype", DType::kUnknown));
  return MakeRandom(setup, [wanted](Engine& engine, KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(const Tensor chances, Convert(x, DType::kFloat64, context.allocator()));
    WEFT_ASSIGN_OR_RETURN(Tensor out,
                          Tensor::Allocate(DType::kBool, x.shape(), context.allocator()));
    for (int64_t i = 0; i < out.size(); ++i) {
      out.mutable_data<bool>()[i] = Uniform(engine) < chances.data<double>()[i];
    }
    return SetConverted(context, 0, out, wanted == DType::kUnknown ? x.dtype() : wanted);
  });
}

absl::Status Multinomial(int64_t samples, DType dtype, Engine& engine, KernelContext& context) {
  const Tensor& x = context.input(0);
  if (x.rank() != 2 || x.dim(1) == 0) {
    return InvalidArgument("the input is ", x.type_string(), ", but must be [batch,classes]");
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor logits, Convert(x, DType::kFloat64, context.allocator()));
  WEFT_ASSIGN_OR_RETURN(Tensor out,
                        Tensor::Allocate(DType::kInt64, {x.dim(0), samples}, context.allocator()));
  std::vector<double> totals;
  for (int64_t n = 0; n < x.dim(0); ++n) {
    const auto row = logits.values<double>().subspan(n * x.dim(1), x.dim(1));
    const double peak = std::ranges::max(row);
    double total = 0;
    totals.clear();
    for (const double logit : row) totals.push_back(total += std::exp(logit - peak));
    if (std::isnan(total)) {
      return InvalidArgument("row ", n, " has a NaN or +infinity, or nothing but -infinity");
    }
    for (int64_t& sample : out.mutable_values<int64_t>().subspan(n * samples, samples)) {
      // The point is in (0, total], so a class with no chance is never drawn.
      sample = std::ranges::lower_bound(totals, (1 - Uniform(engine)) * total) - totals.begin();
    }
  }
  return SetConverted(context, 0, out, dtype);
}

KernelOr CreateMultinomial(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t samples, setup.attributes().Get<int64_t>("sample_size", 1));
  WEFT_ASSIGN_OR_RETURN(const DType dtype, ReadType(setup, "dtype", DType::kInt32));
  return MakeRandom(setup, std::bind_front(Multinomial, samples, dtype));
}

absl::Status Drop(Engine& engine, KernelContext& context) {
  const Tensor& x = context.input(0);
  if (!IsReal(x.dtype())) {
    return InvalidArgument("the input is ", x.type_string(), ", but must be real");
  }
  WEFT_ASSIGN_OR_RETURN(const double ratio, ReadDropoutRatio(context.input(1)));
  WEFT_ASSIGN_OR_RETURN(const Tensor wide, Convert(x, DType::kFloat64, context.allocator()));
  WEFT_ASSIGN_OR_RETURN(Tensor out,
                        Tensor::Allocate(DType::kFloat64, x.shape(), context.allocator()));
  WEFT_ASSIGN_OR_RETURN(Tensor mask,
                        Tensor::Allocate(DType::kBool, x.shape(), context.allocator()));
  const double scale = 1 / (1 - ratio);
  for (int64_t i = 0; i < out.size(); ++i) {
    const bool kept = Uniform(engine) >= ratio;
    mask.mutable_data<bool>()[i] = kept;
    out.mutable_data<double>()[i] = wide.data<double>()[i] * (kept ? scale : 0);
  }
  context.SetOutput(1, std::move(mask));
  return SetConverted(context, 0, out, x.dtype());
}

KernelDef RandomOp(std::string op, int inputs, KernelFactory create) {
  KernelDef def = PureOp(std::move(op), inputs, inputs, std::move(create));
  def.pure = false;
  return def;
}

}  // namespace

absl::StatusOr<double> ReadDropoutRatio(const Tensor& ratio) {
  if (!ratio) return 0.5;
  WEFT_ASSIGN_OR_RETURN(const double value, ReadNumber(ratio, "ratio"));
  if (value >= 0 && value < 1) return value;
  return InvalidArgument("ratio is ", value, ", but must be at least 0 and less than 1");
}

KernelOr CreateRandomDropout(const KernelSetup& setup) {
  if (!setup.attributes().Has("seed")) return MakeRandom(setup, Drop);
  // This operator's seed alone is an integer.
  WEFT_ASSIGN_OR_RETURN(const int64_t seed, setup.attributes().Get<int64_t>("seed"));
  return std::make_unique<RandomKernel>(static_cast<uint32_t>(seed ^ (seed >> 32)), Drop);
}

void RegisterRandom(KernelRegistry& registry) {
  const KernelFactory uniform = std::bind_front(CreateNoise, /*normal=*/false);
  const KernelFactory normal = std::bind_front(CreateNoise, /*normal=*/true);
  registry.Register(RandomOp("RandomUniform", 0, uniform));
  registry.Register(RandomOp("RandomUniformLike", 1, uniform));
  registry.Register(RandomOp("RandomNormal", 0, normal));
  registry.Register(RandomOp("RandomNormalLike", 1, normal));
  registry.Register(Taking(kRealTypes, RandomOp("Bernoulli", 1, CreateBernoulli)));
  registry.Register(Taking(kRealTypes, RandomOp("Multinomial", 1, CreateMultinomial)));
}

}  // namespace weft::kernels
