#ifndef CORE_SESSION_SERVER_SLICING_H_
#define CORE_SESSION_SERVER_SLICING_H_

#include "core/base/cancellation.h"
#include "core/base/future.h"
#include "core/session/protocol.pb.h"
#include "core/session/server/resources.h"
#include "core/tensor/tensor.h"

namespace weft::internal {

// Picks from `source` as NumPy's basic indexing does, on the GPU if the tensor is there. A part has
// memory of its own, so it does not keep the whole alive. Nothing slow runs on this thread.
Future<Tensor> SliceTensor(WorkerResources& resources, Tensor source,
                           const protocol::Slice& request, Cancellation cancellation);

}  // namespace weft::internal

#endif  // CORE_SESSION_SERVER_SLICING_H_
