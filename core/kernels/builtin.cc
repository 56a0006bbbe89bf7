#include "core/kernels/builtin.h"

#include "absl/base/no_destructor.h"
#include "core/executor/control_flow.h"
#include "core/kernels/dnn/register.h"
#include "core/kernels/families.h"
#include "core/kernels/gradients/register.h"
#include "core/kernels/quantized/register.h"
#include "core/kernels/training/ops.h"
#include "core/kernels/vendor/register.h"
#include "core/kernels/widening.h"

namespace weft {

const KernelRegistry& BuiltinKernels() {
  static const absl::NoDestructor<KernelRegistry> builtin([] {
    KernelRegistry registry;
    kernels::RegisterActivations(registry);
    kernels::RegisterArithmetic(registry);
    kernels::RegisterBitwise(registry);
    kernels::RegisterBlocks(registry);
    kernels::RegisterCast(registry);
    kernels::RegisterCumulative(registry);
    kernels::RegisterDetection(registry);
    kernels::RegisterExtremes(registry);
    kernels::RegisterGather(registry);
    kernels::RegisterGenerators(registry);
    kernels::RegisterGridSample(registry);
    kernels::RegisterLayout(registry);
    kernels::RegisterLinearAlgebra(registry);
    kernels::RegisterLogic(registry);
    kernels::RegisterPadding(registry);
    kernels::RegisterRandom(registry);
    kernels::RegisterReductions(registry);
    kernels::RegisterResize(registry);
    kernels::RegisterScatter(registry);
    kernels::RegisterSelection(registry);
    kernels::RegisterSpectra(registry);
    kernels::RegisterUnary(registry);
    kernels::RegisterViews(registry);
    // Only for the families above, whose integer results wrap round.
    kernels::WidenSmallIntegers(registry);
    RegisterControlFlowKernels(registry);
    RegisterDnnKernels(registry);
    RegisterGradientKernels(registry);
    RegisterQuantizedKernels(registry);
    RegisterVendorKernels(registry);
    kernels::WidenHalves(registry);
    // Training is in float32 alone, so these are not widened.
    kernels::RegisterLosses(registry);
    kernels::RegisterUpdates(registry);
    return registry;
  }());
  return *builtin;
}

}  // namespace weft
