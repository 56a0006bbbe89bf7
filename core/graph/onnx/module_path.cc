#include "core/graph/onnx/module_path.h"

#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "onnx/onnx_pb.h"

namespace weft::onnx_import {
namespace {

// The dynamo exporter lists the enclosing modules and then the node itself, as Python prints them:
// ['', 'layer1', 'layer1.0', 'layer1.0.conv1', 'conv2d_1'].
std::string FromNameScopes(std::string_view list) {
  const std::vector<std::string_view> parts = absl::StrSplit(list, '\'');
  return parts.size() >= 5 ? std::string(parts[parts.size() - 4]) : "";
}

// The TorchScript exporter names a node /layer1/layer1.0/conv1/Conv: a numbered child repeats its
// parent's name.
std::string FromNodeName(std::string_view name) {
  if (!name.starts_with('/')) return "";
  std::string path;
  std::string_view parent;
  for (const std::string_view part :
       absl::StrSplit(name.substr(0, name.rfind('/')), '/', absl::SkipEmpty())) {
    if (!parent.empty() && part.starts_with(absl::StrCat(parent, "."))) {
      absl::StrAppend(&path, part.substr(parent.size()));
    } else {
      absl::StrAppend(&path, path.empty() ? "" : ".", part);
    }
    parent = part;
  }
  return path;
}

}  // namespace

std::string ModulePathOf(const onnx::NodeProto& proto) {
  for (const auto& entry : proto.metadata_props()) {
    if (entry.key() == "pkg.torch.onnx.name_scopes") return FromNameScopes(entry.value());
  }
  return FromNodeName(proto.name());
}

}  // namespace weft::onnx_import
