#ifndef CORE_GRAPH_ONNX_MODULE_PATH_H_
#define CORE_GRAPH_ONNX_MODULE_PATH_H_

#include <string>

namespace onnx {
class NodeProto;
}  // namespace onnx

namespace weft::onnx_import {

// The PyTorch module that made a node, as "layer1.0.conv1". Empty for the outermost module, and if
// the exporter left no trace of it.
std::string ModulePathOf(const onnx::NodeProto& proto);

}  // namespace weft::onnx_import

#endif  // CORE_GRAPH_ONNX_MODULE_PATH_H_
