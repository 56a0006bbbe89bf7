#include "core/graph/onnx/old_opsets.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status.h"

namespace weft::onnx_import {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// Every other change between these opsets added types, attributes or broadcasting.
bool MeaningHasChanged(const Node& node) {
  const auto number = [&](std::string_view name, int64_t fallback) {
    return node.attributes.Get(name, fallback).value_or(-1);
  };
  if (node.Is("Scan") || number("spatial", 1) != 1) return true;
  if (node.opset >= 7) return false;
  if (node.Is("BatchNormalization") || node.Is("Dropout")) return number("is_test", 0) != 1;
  if (node.attributes.Has("broadcast") && node.attributes.Has("axis")) return true;
  return IsOneOf(node.op, {"PRelu", "RNN", "GRU", "LSTM", "Upsample"}) ||
         (node.opset < 6 && IsOneOf(node.op, {"Cast", "Tile"})) ||
         (node.opset < 2 && IsOneOf(node.op, {"Pad", "Split", "LpPool", "GlobalLpPool"}));
}

}  // namespace

absl::StatusOr<Tensor> UpgradeOldNode(Node& node) {
  if (MeaningHasChanged(node)) {
    return InvalidArgument("this form of the operator, from opset ", node.opset,
                           ", is not supported; convert the model to opset ", kOldestKernelOpset,
                           " or later with onnx.version_converter");
  }
  Attributes kept;
  if (node.Is("Concat") && node.opset < 4) kept.Set("axis", int64_t{1});
  Tensor input;
  for (const auto& [name, value] : node.attributes) {
    const auto* sizes = std::get_if<std::vector<int64_t>>(&value);
    const auto* scales = std::get_if<std::vector<float>>(&value);
    if (node.Is("Reshape") && name == "shape" && sizes != nullptr) {
      input = Tensor::Of<int64_t>({std::ssize(*sizes)}, *sizes);
    } else if (node.Is("Upsample") && name == "scales" && scales != nullptr) {
      input = Tensor::Of<float>({std::ssize(*scales)}, *scales);
    } else if (!IsOneOf(name, {"broadcast", "consumed_inputs", "is_test", "spatial"})) {
      kept.Set(name, value);
    }
  }
  node.attributes = std::move(kept);
  node.opset = kOldestKernelOpset;
  return input;
}

}  // namespace weft::onnx_import
