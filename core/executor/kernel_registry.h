#ifndef CORE_EXECUTOR_KERNEL_REGISTRY_H_
#define CORE_EXECUTOR_KERNEL_REGISTRY_H_

#include <climits>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/executor/kernel.h"

namespace weft {

using KernelFactory = std::function<absl::StatusOr<std::unique_ptr<Kernel>>(KernelSetup&)>;

struct KernelDef {
  std::string op;
  std::string domain;  // Empty for ONNX's own.
  KernelFactory create;

  // The factory is called only for a node with this many inputs, of which the first `min_inputs`
  // are present, and with at most `max_outputs` outputs, of which the first (if any) is present.
  int min_inputs = 0;
  int max_inputs = INT_MAX;
  int max_outputs = INT_MAX;

  // The oldest version of the domain that it serves. It serves newer ones until another takes over.
  int since_opset = 1;

  // Its outputs depend on its inputs alone and it does nothing else, so it may be evaluated at
  // load, run on several workers, or dropped.
  bool pure = false;

  // It always runs on the thread that made it ready: it is cheap, or it spreads itself with
  // ParallelFor. Other kernels go to an idle thread when their step has more that it could do.
  bool run_inline = false;

  // Output 0 is a view of input 0. If it leaves the worker, input 0 is made in exportable memory.
  bool is_view = false;

  // The element types that input `typed_input` may have. Empty: any. A model that is known to give
  // it another is refused at load.
  std::vector<DType> types;
  int typed_input = 0;
};

// The kernels that a model may use, by operator. An ordinary value: fill it, then share it as
// const.
class KernelRegistry {
 public:
  // Replaces a kernel with the same domain, operator and `since_opset`.
  void Register(KernelDef def);

  // Null if there is none. The pointer is valid until the next Register.
  const KernelDef* Find(std::string_view domain, std::string_view op, int opset) const;

  // Ordered by domain, operator and opset.
  std::vector<const KernelDef*> List() const;

 private:
  // Keyed by domain and operator, then by `since_opset`.
  std::map<std::pair<std::string, std::string>, std::map<int, KernelDef>> defs_;
};

}  // namespace weft

#endif  // CORE_EXECUTOR_KERNEL_REGISTRY_H_
