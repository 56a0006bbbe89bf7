// CumSum and CumProd.

#include "core/base/parallel_for.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/lines.h"
#include "core/kernels/scalar_math.h"

namespace weft::kernels {
namespace {

struct Running {
  bool product;  // Otherwise a sum.
  bool exclusive;
  bool reverse;
};

// Scans one [length, inner] block, a row at a time.
template <typename T>
void ScanBlock(const T* x, Lines lines, Running running, T* out) {
  const int64_t step = running.reverse ? -lines.inner : lines.inner;
  const int64_t lag = running.exclusive ? step : 0;
  const T identity = running.product ? 1 : 0;
  int64_t row = running.reverse ? (lines.length - 1) * lines.inner : 0;
  for (int64_t i = row; i < row + lines.inner; ++i) out[i] = running.exclusive ? identity : x[i];
  for (int64_t n = 1; n < lines.length; ++n) {
    row += step;
    for (int64_t i = row; i < row + lines.inner; ++i) {
      out[i] =
          running.product ? Times{}(out[i - step], x[i - lag]) : Plus{}(out[i - step], x[i - lag]);
    }
  }
}

absl::Status Accumulate(Running running, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const int64_t given, ReadInt(context.input(1), "axis"));
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), x.shape()));
  const Lines lines(x.shape(), axis, axis + 1);
  const int64_t block = lines.length * lines.inner;
  return WithWideType(x.dtype(), [&]<typename T>(T) {
    ParallelFor(0, block == 0 ? 0 : lines.outer, GrainFor(block), [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * block; at < end * block; at += block) {
        ScanBlock(x.data<T>() + at, lines, running, out->mutable_data<T>() + at);
      }
    });
    return absl::OkStatus();
  });
}

KernelFactory Accumulating(bool product) {
  return [product](KernelSetup& setup) -> KernelOr {
    WEFT_ASSIGN_OR_RETURN(const bool exclusive, ReadFlag(setup, "exclusive", false));
    WEFT_ASSIGN_OR_RETURN(const bool reverse, ReadFlag(setup, "reverse", false));
    return MakeKernel(
        [=](KernelContext& context) { return Accumulate({product, exclusive, reverse}, context); });
  };
}

}  // namespace

void RegisterCumulative(KernelRegistry& registry) {
  registry.Register(Taking(kWideTypes, PureOp("CumSum", 2, 2, Accumulating(/*product=*/false))));
  registry.Register(Taking(kWideTypes, PureOp("CumProd", 2, 2, Accumulating(/*product=*/true))));
}

}  // namespace weft::kernels
