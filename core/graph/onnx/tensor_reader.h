#ifndef CORE_GRAPH_ONNX_TENSOR_READER_H_
#define CORE_GRAPH_ONNX_TENSOR_READER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/graph/attributes.h"
#include "core/graph/onnx/budget.h"
#include "core/graph/onnx/skeleton.h"
#include "core/graph/weight.h"

namespace onnx {
class AttributeProto;
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace weft::onnx_import {

// Turns the tensors of a model's skeleton into weights, wherever their elements are. It checks that
// the elements exist, but reads only those of small weights and of models in memory.
class TensorReader {
 public:
  explicit TensorReader(ModelSource source)
      : source_(source), budget_(std::make_shared<Budget>(source.size())) {}

  // Copies of this share it.
  Budget& budget() const { return *budget_; }

  absl::StatusOr<Weight> Read(const onnx::TensorProto& proto) const;

  // The dense equivalent, in memory.
  absl::StatusOr<Weight> Read(const onnx::SparseTensorProto& proto) const;

  absl::StatusOr<Attribute> Read(const onnx::AttributeProto& proto) const;

 private:
  // Each fills in `weight.data`.
  absl::Status ReadExternal(const onnx::TensorProto& proto, Weight& weight) const;
  absl::Status ReadInline(const onnx::TensorProto& proto, Weight& weight) const;

  absl::StatusOr<Tensor> Elements(const absl::StatusOr<Weight>& weight) const;

  // The real path of an external data file, if the model may use it.
  absl::StatusOr<std::string> Resolve(const std::string& location) const;

  ModelSource source_;
  std::shared_ptr<Budget> budget_;
};

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_TENSOR_READER_H_
