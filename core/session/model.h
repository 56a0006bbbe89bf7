#ifndef CORE_SESSION_MODEL_H_
#define CORE_SESSION_MODEL_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/executor/kernel_registry.h"
#include "core/graph/plan.h"
#include "core/graph/value_info.h"

namespace weft {

struct Graph;
namespace internal {
struct ModelState;
}  // namespace internal

// A checked computation graph. It holds no large weight of a model that came from a file, so those
// files must not change while it or its Sessions live. Immutable, and cheap to copy.
class Model {
 public:
  // Null `kernels` are the built-in ones. The error for unsupported operators lists them all.
  static absl::StatusOr<Model> Load(const std::string& path,
                                    std::shared_ptr<const KernelRegistry> kernels = nullptr);
  static absl::StatusOr<Model> FromBytes(std::string_view onnx,
                                         std::shared_ptr<const KernelRegistry> kernels = nullptr);

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;

  // OK if the model has an input called `name` that takes such a tensor.
  absl::Status CheckInput(std::string_view name, DType dtype, const Shape& shape) const;

  // OK if `names` holds every input of the model, and nothing else.
  absl::Status CheckInputNames(const std::vector<std::string>& names) const;

  // How it would be cut into `stages` for workers with `memory_limit` bytes each (0: no limit).
  // With a GPU as `device`, it says which nodes stay on the CPU. That takes its plugin, but no
  // driver.
  absl::StatusOr<Plan> MakePlan(int stages, uint64_t memory_limit = 0,
                                const PlanOptions& options = {},
                                std::string_view device = "cpu") const;

 private:
  friend class GraphBuilder;
  friend class Session;
  friend struct internal::ModelState;
  using State = internal::ModelState;
  static absl::StatusOr<Model> Wrap(absl::StatusOr<Graph> graph,
                                    std::shared_ptr<const KernelRegistry> kernels,
                                    std::string path = "", std::string bytes = "");
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const Graph& graph() const;
  const std::shared_ptr<const KernelRegistry>& kernels() const;

  std::shared_ptr<const State> state_;
};

}  // namespace weft

#endif  // CORE_SESSION_MODEL_H_
