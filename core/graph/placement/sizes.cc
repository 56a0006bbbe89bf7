#include "core/graph/placement/sizes.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "core/base/status.h"
#include "core/graph/onnx/inference.h"
#include "core/graph/placement/dim_formula.h"
#include "core/graph/placement/listing.h"

namespace weft::placement {
namespace {

using onnx_import::Facts;

constexpr double kMaxBytes = 0x1p42;
constexpr int kMaxListedGuesses = 10;

// Most models take a batch first, and then a sequence or an image.
int64_t TypicalSize(const Dim& dim, size_t axis, size_t rank) {
  if (absl::StrContainsIgnoreCase(dim.name, "batch")) return 1;
  if (absl::StrContainsIgnoreCase(dim.name, "chan")) return 3;
  if (absl::StrContainsIgnoreCase(dim.name, "seq")) return 128;
  if (absl::StrContainsIgnoreCase(dim.name, "past")) return 128;
  if (axis == 0) return 1;
  return rank == 4 && axis >= 2 ? 224 : 128;
}

class Estimator {
 public:
  Estimator(const Graph& graph, const PlanOptions& options, const KernelCatalog& kernels)
      : graph_(graph), options_(options), dims_(options.dims), inference_(kernels) {
    sizes_.shapes.resize(graph.values.size());
    sizes_.byte_sizes.resize(graph.values.size());
  }

  absl::StatusOr<Sizes> Run() && {
    WEFT_RETURN_IF_ERROR(CheckDims());
    for (const auto& [name, shape] : options_.input_shapes) {
      WEFT_RETURN_IF_ERROR(LearnDims(name, shape));
    }
    for (const ValueId id : graph_.inputs) {
      const auto& shape = graph_.values[id].shape;
      for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
        const Dim& dim = (*shape)[axis];
        if (!dim.name.empty()) typical_.emplace(dim.name, TypicalSize(dim, axis, shape->size()));
      }
    }
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      const Value& value = graph_.values[id];
      inference_[id] = onnx_import::FactsOf(value);
      if (value.weight) Settle(id, value.weight->shape);
    }
    for (const ValueId id : graph_.inputs) Settle(id, InputShape(graph_.values[id]));
    for (const Node& node : graph_.nodes) {
      // An assumed size may not suit the node. Its outputs then keep what holds for every input.
      inference_.Visit(node).IgnoreError();
      for (const ValueId id : node.outputs) {
        if (id == kNoValue) continue;
        const std::optional<Shape> shape = FixedShape(inference_[id]);
        Settle(id, shape ? *shape : Guess(node, id));
      }
    }
    if (guesses_ > kMaxListedGuesses) {
      Assume("the shapes of ", guesses_ - kMaxListedGuesses, " more values in the same way");
    }
    return std::move(sizes_);
  }

 private:
  void Assume(const auto&... parts) {
    sizes_.assumptions.push_back(absl::StrCat("assumed ", parts...));
  }

  absl::Status CheckDims() const {
    if (options_.dims.empty()) return absl::OkStatus();
    std::set<std::string_view> names;
    for (const Value& value : graph_.values) {
      if (!value.shape) continue;
      for (const Dim& dim : *value.shape) names.insert(dim.name);
    }
    names.erase("");
    for (const auto& [name, size] : options_.dims) {
      if (!names.contains(name)) {
        return InvalidArgument("the model has no dimension \"", name, "\"; its named ones are: ",
                               ListNames({names.begin(), names.end()}, name));
      }
      if (size < 0) return InvalidArgument("dimension \"", name, "\" cannot have the size ", size);
    }
    return absl::OkStatus();
  }

  // A typical input also tells the size of its named dimensions in other inputs.
  absl::Status LearnDims(const std::string& name, const Shape& shape) {
    std::vector<std::string_view> names;
    for (const ValueId id : graph_.inputs) {
      const Value& input = graph_.values[id];
      names.push_back(input.name);
      if (input.name != name) continue;
      if (!input.Accepts(input.dtype, shape) || !ByteSize(DType::kUint8, shape).ok()) {
        return InvalidArgument("input \"", name, "\" is planned with the shape ",
                               FormatShape(shape), ", but the model takes ", input.type_string());
      }
      for (size_t axis = 0; input.shape && axis < shape.size(); ++axis) {
        const std::string& dim = (*input.shape)[axis].name;
        if (!dim.empty()) dims_.emplace(dim, shape[axis]);
      }
      return absl::OkStatus();
    }
    return InvalidArgument("the model has no input \"", name,
                           "\"; its inputs are: ", ListNames(names, name));
  }

  // The size of an input's named dimension, which is assumed if nothing says it.
  int64_t SizeOfDim(const std::string& name) {
    if (const auto known = dims_.find(name); known != dims_.end()) return known->second;
    if (const std::optional<int64_t> size = Derive(name)) return *size;
    Assume("dimension \"", name, "\" has the size ", typical_.at(name));
    return dims_[name] = typical_.at(name);
  }

  // The size of a dimension that follows from those of the inputs.
  std::optional<int64_t> Derive(std::string_view name) {
    if (name == "total_sequence_length") name = "past_sequence_length + sequence_length";
    return EvaluateDimFormula(name, [&](std::string_view part) -> std::optional<int64_t> {
      const auto dim = typical_.find(part);
      return dim == typical_.end() ? std::nullopt : std::optional(SizeOfDim(dim->first));
    });
  }

  Shape InputShape(const Value& input) {
    const auto typical = options_.input_shapes.find(input.name);
    const bool given = typical != options_.input_shapes.end();
    if (!input.shape) {
      if (given) return typical->second;
      Assume("input \"", input.name, "\" has the shape [1,128], as the model does not say");
      return {1, 128};
    }
    Shape shape;
    for (const Dim& dim : *input.shape) {
      const size_t axis = shape.size();
      if (dim.is_fixed()) {
        shape.push_back(dim.size);
      } else if (given && !options_.dims.contains(dim.name)) {
        shape.push_back(typical->second[axis]);
      } else if (!dim.name.empty()) {
        shape.push_back(SizeOfDim(dim.name));
      } else {
        shape.push_back(TypicalSize(dim, axis, input.shape->size()));
        Assume("axis ", axis, " of input \"", input.name, "\" has the size ", shape.back());
      }
    }
    return shape;
  }

  // What is unknown about an output is taken from the node's first input that is not a weight.
  Shape Guess(const Node& node, ValueId id) {
    const auto found = std::ranges::find_if(node.inputs, [&](ValueId input) {
      return input != kNoValue && !graph_.values[input].weight;
    });
    const ValueId model = found == node.inputs.end() ? kNoValue : *found;
    const Shape like = model == kNoValue ? Shape() : sizes_.shapes[model];
    const Value& value = graph_.values[id];
    Facts& facts = inference_[id];
    if (facts.dtype == DType::kUnknown) facts.dtype = value.dtype;
    if (facts.dtype == DType::kUnknown && model != kNoValue) facts.dtype = inference_[model].dtype;

    const auto& dims = facts.shape ? facts.shape : value.shape;
    Shape shape = dims ? Shape(dims->size(), -1) : like;
    double spare = std::min(sizes_.elements(model), kMaxBytes);
    for (size_t axis = 0; dims && axis < shape.size(); ++axis) {
      shape[axis] = (*dims)[axis].size;
      if (shape[axis] < 0 && value.shape && value.shape->size() == shape.size()) {
        const std::string& name = (*value.shape)[axis].name;
        const auto known = dims_.find(name);
        shape[axis] = known != dims_.end() ? known->second : Derive(name).value_or(-1);
      }
      if (shape[axis] > 0 && !node.Is("NonZero")) spare /= static_cast<double>(shape[axis]);
    }
    if (dims && std::ranges::count(shape, -1) == 0) return shape;
    // With another rank, the output is taken to have as many elements.
    const bool alike = like.size() == shape.size() && !node.Is("NonZero");
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      shape[axis] =
          alike ? like[axis] : static_cast<int64_t>(std::max(std::exchange(spare, 1), 1.0));
    }
    if (++guesses_ <= kMaxListedGuesses) {
      Assume("\"", value.name, "\", from ", node.Describe(), ", has the shape ",
             FormatShape(shape));
    }
    return shape;
  }

  void Settle(ValueId id, Shape shape) {
    Facts& facts = inference_[id];
    facts.shape.emplace(shape.begin(), shape.end());
    sizes_.shapes[id] = std::move(shape);
    const size_t width = SizeOf(facts.dtype == DType::kUnknown ? DType::kFloat32 : facts.dtype);
    sizes_.byte_sizes[id] = static_cast<uint64_t>(
        std::min(sizes_.elements(id) * static_cast<double>(width), kMaxBytes));
  }

  const Graph& graph_;
  const PlanOptions& options_;
  std::map<std::string, int64_t> dims_;
  std::map<std::string, int64_t, std::less<>> typical_;  // For each named dimension of an input.
  onnx_import::Inference inference_;
  Sizes sizes_;
  int guesses_ = 0;
};

}  // namespace

double Sizes::elements(ValueId id) const {
  if (id == kNoValue) return 0;
  double count = 1;
  for (const int64_t dim : shapes[id])
    count = std::min(count * static_cast<double>(dim), kMaxBytes);
  return count;
}

absl::StatusOr<Sizes> EstimateSizes(const Graph& graph, const PlanOptions& options,
                                    const KernelCatalog& kernels) {
  return Estimator(graph, options, kernels).Run();
}

}  // namespace weft::placement
