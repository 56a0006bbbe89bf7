#ifndef CORE_GRAPH_ONNX_UNSUPPORTED_H_
#define CORE_GRAPH_ONNX_UNSUPPORTED_H_

#include <map>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "core/graph/graph.h"

namespace weft::onnx_import {

// "Relu", or "com.acme.Thing".
std::string OperatorOf(const Node& node);

// The operators, and the uses of operators, that a model needs and cannot have.
class UnsupportedList {
 public:
  bool empty() const { return entries_.empty(); }

  // `reason` is empty if the operator is unsupported altogether.
  void Add(const Node& node, std::string reason = "");

  // One error that lists them all, or OK.
  absl::Status ToStatus() const;

 private:
  struct Nodes {
    std::string first;
    std::string last;
    int count = 0;
  };

  std::map<std::pair<std::string, std::string>, Nodes> entries_;  // By operator and reason.
  bool has_vendor_op_ = false;
};

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_UNSUPPORTED_H_
