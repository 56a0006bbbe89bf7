// Tensorweft's C++ API; docs/cpp.md is its manual.
//
// The headers named here and core/base/openmp_team.h are public, and keep working in later
// releases. Every other header, and all of namespace weft::internal, may change at any time.

#ifndef CORE_TENSORWEFT_H_
#define CORE_TENSORWEFT_H_

// IWYU pragma: begin_exports
#include "core/base/cancellation.h"
#include "core/base/future.h"
#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/base/wait_hook.h"
#include "core/executor/kernel.h"
#include "core/executor/kernel_registry.h"
#include "core/graph/attributes.h"
#include "core/graph/plan.h"
#include "core/graph/value_info.h"
#include "core/kernels/builtin.h"
#include "core/session/buffer.h"
#include "core/session/cluster.h"
#include "core/session/credentials.h"
#include "core/session/devices.h"
#include "core/session/graph_builder.h"
#include "core/session/group.h"
#include "core/session/local/serve.h"
#include "core/session/model.h"
#include "core/session/session.h"
#include "core/session/worker.h"
#include "core/tensor/dtype.h"
#include "core/tensor/io/tensor_file.h"
#include "core/tensor/reduction.h"
#include "core/tensor/shape.h"
#include "core/tensor/storage.h"
#include "core/tensor/tensor.h"
#include "core/training/autograd.h"
#include "core/training/parallel_executor.h"
#include "core/training/parameters.h"
#include "core/training/trainer.h"
#include "core/transport/plugin_info.h"
// IWYU pragma: end_exports

namespace weft {

inline constexpr char kVersion[] = "0.1.0";

}  // namespace weft

#endif  // CORE_TENSORWEFT_H_
