#ifndef CORE_KERNELS_RANDOM_H_
#define CORE_KERNELS_RANDOM_H_

#include "core/kernels/support.h"

namespace weft::kernels {

// Dropout's `ratio` input, which may be a null tensor.
absl::StatusOr<double> ReadDropoutRatio(const Tensor& ratio);

// What Dropout computes when its training_mode is true.
KernelOr CreateRandomDropout(const KernelSetup& setup);

}  // namespace weft::kernels

#endif  // CORE_KERNELS_RANDOM_H_
