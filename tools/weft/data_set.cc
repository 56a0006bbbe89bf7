#include "tools/weft/data_set.h"

#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <type_traits>
#include <utility>

#include "tools/weft/elements.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

int64_t RowOf(const Tensor& tensor, int64_t element) {
  return tensor.rank() == 0 ? 0 : element / (tensor.size() / tensor.dim(0));
}

absl::Status BadElement(const Tensor& tensor, int64_t i, std::string_view why) {
  return InvalidArgument("row ", RowOf(tensor, i), " holds ",
                         FormatElement(tensor.dtype(), ElementAt(tensor, i)), ", ", why);
}

// Floats may be rounded, but an integer must keep its value.
template <typename T>
absl::StatusOr<Tensor> Convert(const Tensor& tensor) {
  if (tensor.dtype() == kDTypeOf<T>) return tensor;
  WEFT_ASSIGN_OR_RETURN(Tensor converted, Tensor::Allocate(kDTypeOf<T>, tensor.shape()));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const long double value = ElementAt(tensor, i);
    if (std::is_integral_v<T> && value != std::trunc(value)) {
      return BadElement(tensor, i, "which is not a whole number");
    }
    if ((std::is_integral_v<T> || std::isfinite(value)) &&
        (value < std::numeric_limits<T>::lowest() || value > std::numeric_limits<T>::max())) {
      return BadElement(tensor, i, absl::StrCat("which does not fit in ", kDTypeOf<T>));
    }
    converted.mutable_data<T>()[i] = static_cast<T>(value);
  }
  return converted;
}

// An input may hold infinities, as masks do.
absl::Status CheckNumbers(const Tensor& tensor, bool allow_infinity) {
  if (tensor.dtype() != DType::kFloat32) return absl::OkStatus();
  const std::span<const float> values = tensor.values<float>();
  const auto bad = std::ranges::find_if(
      values, [&](float x) { return allow_infinity ? std::isnan(x) : !std::isfinite(x); });
  if (bad == values.end()) return absl::OkStatus();
  return BadElement(tensor, bad - values.begin(), "so fill it in or leave the row out");
}

// NumPy's default widths are seldom a model's. Integers are not made floats, as pixels usually need
// scaling as well.
absl::StatusOr<Tensor> AsInput(Tensor tensor, const ValueInfo& input) {
  if (IsFloat(tensor.dtype()) && input.dtype == DType::kFloat32) {
    WEFT_ASSIGN_OR_RETURN(tensor, Convert<float>(tensor));
  } else if (!IsFloat(tensor.dtype()) && input.dtype == DType::kInt64) {
    WEFT_ASSIGN_OR_RETURN(tensor, Convert<int64_t>(tensor));
  } else if (!IsFloat(tensor.dtype()) && input.dtype == DType::kInt32) {
    WEFT_ASSIGN_OR_RETURN(tensor, Convert<int32_t>(tensor));
  }
  ValueInfo of_any_batch = input;
  if (input.shape && !input.shape->empty() && input.shape->front().is_fixed()) {
    of_any_batch.shape->front() = "samples";
  }
  WEFT_RETURN_IF_ERROR(of_any_batch.CheckFeed(tensor.dtype(), tensor.shape()));
  WEFT_RETURN_IF_ERROR(CheckNumbers(tensor, /*allow_infinity=*/true));
  return tensor;
}

// People save one number a sample both as [n] and as [n,1].
Tensor WithRank(const Tensor& labels, int64_t rank) {
  Shape shape = labels.shape();
  if (labels.rank() == rank + 1 && rank > 0 && shape.back() == 1) shape.pop_back();
  if (labels.rank() == rank - 1 && labels.rank() == 1) shape.push_back(1);
  return labels.View(shape);
}

absl::StatusOr<Tensor> AsClasses(const Tensor& given, const ValueInfo& output, int64_t ignored) {
  WEFT_ASSIGN_OR_RETURN(Tensor labels, Convert<int64_t>(given));
  const auto is_ignored = [&](int64_t label) { return label == ignored; };
  if (labels.size() > 0 && std::ranges::all_of(labels.values<int64_t>(), is_ignored)) {
    return InvalidArgument("every label is ", ignored, ", which is --ignore-index");
  }
  const bool has_shape = output.shape && output.shape->size() >= 2;
  const int64_t rank = has_shape ? std::ssize(*output.shape) - 1 : 1;
  if (labels.rank() > rank) labels = WithRank(labels, rank);
  if (!has_shape) return labels;
  const Dim& classes = output.shape->back();
  if (labels.rank() != rank) {
    const bool looks_one_hot = labels.rank() == rank + 1 && labels.shape().back() == classes.size;
    return InvalidArgument("it is ", given.type_string(),
                           ", but cross_entropy takes one class for ", "each row of output \"",
                           output.name, "\" (", output.type_string(), ")",
                           looks_one_hot ? "; for one-hot labels, save labels.argmax(-1)" : "");
  }
  for (int64_t i = 0; classes.is_fixed() && i < labels.size(); ++i) {
    const int64_t label = labels.data<int64_t>()[i];
    if (label == ignored || (label >= 0 && label < classes.size)) continue;
    return BadElement(labels, i,
                      absl::StrCat("but the classes of output \"", output.name, "\" are 0 to ",
                                   classes.size - 1, ", and --ignore-index is ", ignored));
  }
  return labels;
}

absl::StatusOr<Tensor> AsLabels(const Tensor& given, const Model& model,
                                const TrainerOptions& options) {
  if (given.rank() == 0) return InvalidArgument("it is one number, and not one for each sample");
  const auto named = std::ranges::find(model.outputs(), options.output, &ValueInfo::name);
  const ValueInfo& output = named == model.outputs().end() ? model.outputs()[0] : *named;
  if (options.loss == Loss::kCrossEntropy) return AsClasses(given, output, options.ignore_index);
  WEFT_ASSIGN_OR_RETURN(const Tensor labels, Convert<float>(given));
  WEFT_RETURN_IF_ERROR(CheckNumbers(labels, /*allow_infinity=*/false));
  return output.shape ? WithRank(labels, std::ssize(*output.shape)) : labels;
}

// The arrays of one file, from which a DataSet is picked.
class Picker {
 public:
  explicit Picker(std::vector<NamedTensor> arrays) : arrays_(std::move(arrays)) {}

  absl::StatusOr<DataSet> Pick(const std::string& labels, const Model& model,
                               const TrainerOptions& options) {
    if (!labels.empty()) {
      WEFT_ASSIGN_OR_RETURN(const NamedTensor* array, Find(labels, "the labels"));
      WEFT_ASSIGN_OR_RETURN(data_.labels, Admit(*array, AsLabels(array->tensor, model, options)));
    }
    for (const ValueInfo& input : model.inputs()) {
      absl::StatusOr<const NamedTensor*> array = Find(input.name, "the model's input");
      // Exporters name inputs as they like, and here the name decides nothing.
      if (!array.ok() && model.inputs().size() == 1 && arrays_.size() == (labels.empty() ? 1 : 2)) {
        array = &arrays_[!labels.empty() && arrays_[0].name == labels ? 1 : 0];
      }
      WEFT_RETURN_IF_ERROR(array.status());
      WEFT_ASSIGN_OR_RETURN(data_.feeds[input.name],
                            Admit(**array, AsInput((*array)->tensor, input)));
    }
    if (data_.rows == 0) return InvalidArgument("it holds no samples");
    return data_;
  }

 private:
  absl::StatusOr<const NamedTensor*> Find(const std::string& name, std::string_view use) const {
    const auto array = std::ranges::find(arrays_, name, &NamedTensor::name);
    if (array != arrays_.end()) return &*array;
    if (arrays_.size() == 1 && arrays_[0].name.empty()) {
      return InvalidArgument("it holds one array with no name; save the inputs and the labels ",
                             "together, with numpy.savez");
    }
    const std::vector<std::string> names = NamesOf(arrays_);
    return InvalidArgument("it has no array \"", name, "\" for ", use, " (it holds ", Quoted(names),
                           ")", Suggestion(name, names));
  }

  // Names the array in an error, and checks that it has as many rows as those before it.
  absl::StatusOr<Tensor> Admit(const NamedTensor& array, absl::StatusOr<Tensor> tensor) {
    if (!tensor.ok()) return Annotate(tensor.status(), absl::StrCat("\"", array.name, "\""));
    if (tensor->rank() == 0) return tensor;
    if (first_ == nullptr) {
      first_ = &array;
      data_.rows = tensor->dim(0);
    }
    if (tensor->dim(0) == data_.rows) return tensor;
    return InvalidArgument("\"", array.name, "\" has ", Count(tensor->dim(0), "row"), ", but \"",
                           first_->name, "\" has ", data_.rows);
  }

  const std::vector<NamedTensor> arrays_;
  const NamedTensor* first_ = nullptr;
  DataSet data_;
};

absl::StatusOr<Tensor> TakeRows(const Tensor& tensor, std::span<const int64_t> rows) {
  if (!tensor || tensor.rank() == 0) return tensor;
  Shape shape = tensor.shape();
  shape[0] = std::ssize(rows);
  WEFT_ASSIGN_OR_RETURN(Tensor taken, Tensor::Allocate(tensor.dtype(), shape));
  const size_t bytes = tensor.byte_size() / tensor.dim(0);
  for (size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(tensor.data() + (rows[i] * bytes), bytes, taken.mutable_data() + (i * bytes));
  }
  return taken;
}

template <typename T>
void AddExtremeRows(const Tensor& tensor, std::optional<int64_t> ignored, std::set<int64_t>& rows) {
  if (tensor.dtype() != kDTypeOf<T>) return;
  const std::span<const T> values = tensor.values<T>();
  int64_t least = -1;
  int64_t most = -1;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (values[i] == ignored) continue;
    if (least < 0 || values[i] < values[least]) least = i;
    if (most < 0 || values[i] > values[most]) most = i;
  }
  if (least >= 0) rows.insert({RowOf(tensor, least), RowOf(tensor, most)});
}

}  // namespace

absl::StatusOr<DataSet> DataSet::Take(std::span<const int64_t> chosen) const {
  DataSet batch = {.rows = std::ssize(chosen)};
  for (const auto& [name, tensor] : feeds) {
    WEFT_ASSIGN_OR_RETURN(batch.feeds[name], TakeRows(tensor, chosen));
  }
  WEFT_ASSIGN_OR_RETURN(batch.labels, TakeRows(labels, chosen));
  return batch;
}

std::vector<int64_t> DataSet::ExtremeRows(int64_t ignored_label) const {
  std::set<int64_t> extreme;
  for (const auto& [name, tensor] : feeds) {
    AddExtremeRows<int32_t>(tensor, std::nullopt, extreme);
    AddExtremeRows<int64_t>(tensor, std::nullopt, extreme);
  }
  AddExtremeRows<int64_t>(labels, ignored_label, extreme);
  return {extreme.begin(), extreme.end()};
}

uint32_t DataSet::Checksum() const {
  uLong crc = 0;
  const auto add = [&](const Tensor& tensor) {
    if (tensor.size() > 0) crc = crc32_z(crc, tensor.data<Bytef>(), tensor.byte_size());
  };
  for (const auto& [name, tensor] : feeds) add(tensor);
  add(labels);
  return static_cast<uint32_t>(crc);
}

absl::StatusOr<DataSet> ReadDataSet(const std::string& path, const std::string& labels,
                                    const Model& model, const TrainerOptions& options) {
  WEFT_ASSIGN_OR_RETURN(std::vector<NamedTensor> arrays, ReadTensorFile(path));
  absl::StatusOr<DataSet> data = Picker(std::move(arrays)).Pick(labels, model, options);
  if (!data.ok()) return Annotate(data.status(), path);
  return data;
}

// The standard fixes the output of the engine and of seed_seq, but not that of std::shuffle or of
// any distribution.
std::vector<int64_t> Shuffled(int64_t rows, uint32_t seed, uint32_t epoch) {
  std::seed_seq seeds = {seed, epoch};
  std::mt19937_64 random(seeds);
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  for (size_t left = order.size(); left > 1; --left) {
    std::swap(order[left - 1], order[random() % left]);
  }
  return order;
}

}  // namespace weft::cli
