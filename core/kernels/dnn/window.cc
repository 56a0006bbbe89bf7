#include "core/kernels/dnn/window.h"

#include <algorithm>
#include <string_view>

#include "core/base/status.h"

namespace weft::dnn {
namespace {

// Far beyond any model's, and small enough that arithmetic on it cannot overflow.
constexpr int64_t kLargestSetting = 1 << 24;

absl::Status CheckRange(std::string_view name, std::span<const int64_t> values, int64_t least) {
  if (std::ranges::all_of(values, [&](int64_t v) { return v >= least && v <= kLargestSetting; })) {
    return absl::OkStatus();
  }
  return InvalidArgument(name, " is ", FormatShape(values), ", but each entry must be from ", least,
                         " to ", kLargestSetting);
}

absl::StatusOr<std::vector<int64_t>> ReadList(const Attributes& attributes, std::string_view name,
                                              int64_t least) {
  WEFT_ASSIGN_OR_RETURN(std::vector<int64_t> list, attributes.Get<std::vector<int64_t>>(name, {}));
  WEFT_RETURN_IF_ERROR(CheckRange(name, list, least));
  return list;
}

absl::Status CheckLength(std::string_view name, std::span<const int64_t> list, size_t length) {
  if (list.empty() || list.size() == length) return absl::OkStatus();
  return InvalidArgument(name, " is ", FormatShape(list), ", but must have ", length, " entries");
}

}  // namespace

absl::StatusOr<WindowAttributes> WindowAttributes::Read(const Attributes& attributes) {
  WindowAttributes result;
  WEFT_ASSIGN_OR_RETURN(result.kernel_shape_, ReadList(attributes, "kernel_shape", 1));
  WEFT_ASSIGN_OR_RETURN(result.strides_, ReadList(attributes, "strides", 1));
  WEFT_ASSIGN_OR_RETURN(result.dilations_, ReadList(attributes, "dilations", 1));
  WEFT_ASSIGN_OR_RETURN(result.pads_, ReadList(attributes, "pads", 0));
  WEFT_ASSIGN_OR_RETURN(const int64_t ceil_mode, attributes.Get<int64_t>("ceil_mode", 0));
  WEFT_ASSIGN_OR_RETURN(const std::string mode, attributes.Get<std::string>("auto_pad", ""));
  if (mode == "VALID" || mode == "SAME_UPPER" || mode == "SAME_LOWER") {
    result.auto_pad_ = mode;
  } else if (!mode.empty() && mode != "NOTSET") {
    return InvalidArgument("auto_pad is \"", mode,
                           "\", but must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
  }
  result.ceil_mode_ = ceil_mode != 0;
  return result;
}

absl::StatusOr<Window> WindowAttributes::Start(std::span<const int64_t> input,
                                               std::span<const int64_t> kernel) const {
  const size_t rank = kernel.size();
  if (rank < 1 || rank > kMaxSpatialRank) {
    return InvalidArgument("the window has ", rank, " dimensions, but only 1 to ", kMaxSpatialRank,
                           " are supported");
  }
  if (input.size() != rank + 2) {
    return InvalidArgument("the input is ", FormatShape(input), ", but a window of ",
                           FormatShape(kernel), " needs one of rank ", rank + 2);
  }
  if (!kernel_shape_.empty() && !std::ranges::equal(kernel_shape_, kernel)) {
    return InvalidArgument("kernel_shape is ", FormatShape(kernel_shape_),
                           ", but the weights' window is ", FormatShape(kernel));
  }
  WEFT_RETURN_IF_ERROR(CheckRange("the window", kernel, 1));
  WEFT_RETURN_IF_ERROR(CheckLength("strides", strides_, rank));
  WEFT_RETURN_IF_ERROR(CheckLength("dilations", dilations_, rank));
  WEFT_RETURN_IF_ERROR(CheckLength("pads", pads_, 2 * rank));

  Window window(rank);
  for (size_t i = 0; i < rank; ++i) {
    WindowAxis& axis = window[i];
    axis.input = input[i + 2];
    axis.kernel = kernel[i];
    if (!strides_.empty()) axis.stride = strides_[i];
    if (!dilations_.empty()) axis.dilation = dilations_[i];
    if (auto_pad_.empty() && !pads_.empty()) {
      axis.pad_begin = pads_[i];
      axis.pad_end = pads_[rank + i];
    }
  }
  return window;
}

absl::StatusOr<Window> WindowAttributes::Place(std::span<const int64_t> input,
                                               std::span<const int64_t> kernel) const {
  WEFT_ASSIGN_OR_RETURN(Window window, Start(input, kernel));
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    const int64_t extent = ((axis.kernel - 1) * axis.dilation) + 1;

    if (auto_pad_.starts_with("SAME")) {
      axis.output = (axis.input + axis.stride - 1) / axis.stride;
      const int64_t padding =
          std::max<int64_t>(0, ((axis.output - 1) * axis.stride) + extent - axis.input);
      axis.pad_begin = auto_pad_ == "SAME_UPPER" ? padding / 2 : padding - (padding / 2);
      axis.pad_end = padding - axis.pad_begin;
      continue;
    }
    const int64_t slack =
        axis.input + axis.pad_begin + axis.pad_end - extent + (ceil_mode_ ? axis.stride - 1 : 0);
    if (slack < 0) {
      return InvalidArgument("the input is ", FormatShape(input), ", whose dimension ", i + 2,
                             " is smaller, even with padding, than the window's ", extent);
    }
    axis.output = (slack / axis.stride) + 1;
    // Rounding up may not add a window that starts beyond the input.
    if (ceil_mode_ && (axis.output - 1) * axis.stride >= axis.input + axis.pad_begin) --axis.output;
  }
  return window;
}

absl::StatusOr<Window> WindowAttributes::PlaceTransposed(
    std::span<const int64_t> input, std::span<const int64_t> kernel,
    std::span<const int64_t> output_padding, std::span<const int64_t> output_shape) const {
  WEFT_ASSIGN_OR_RETURN(Window window, Start(input, kernel));
  // Some exporters put the batch and the channels in it too.
  if (output_shape.size() == input.size()) output_shape = output_shape.subspan(2);
  WEFT_RETURN_IF_ERROR(CheckLength("output_padding", output_padding, window.size()));
  WEFT_RETURN_IF_ERROR(CheckLength("output_shape", output_shape, window.size()));
  WEFT_RETURN_IF_ERROR(CheckRange("output_padding", output_padding, 0));
  WEFT_RETURN_IF_ERROR(CheckRange("output_shape", output_shape, 0));
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    axis.output = axis.input;
    if (axis.output > kLargestSetting * kLargestSetting / axis.stride) {
      return InvalidArgument("the input is ", FormatShape(input), ", which is too large to spread");
    }
    const int64_t whole = ((axis.output - 1) * axis.stride) + ((axis.kernel - 1) * axis.dilation) +
                          1 + (output_padding.empty() ? 0 : output_padding[i]);
    if (!output_shape.empty() || auto_pad_.starts_with("SAME")) {
      axis.input = output_shape.empty() ? axis.output * axis.stride : output_shape[i];
      const int64_t padding = std::max<int64_t>(0, whole - axis.input);
      axis.pad_begin = auto_pad_ == "SAME_UPPER" ? padding / 2 : padding - (padding / 2);
      axis.pad_end = padding - axis.pad_begin;
      continue;
    }
    axis.input = whole - axis.pad_begin - axis.pad_end;
    if (axis.input < 0) {
      return InvalidArgument("the input is ", FormatShape(input), ", so dimension ", i + 2,
                             " of the result would have the size ", axis.input);
    }
  }
  return window;
}

absl::StatusOr<int64_t> ReadGroups(const Attributes& attributes) {
  WEFT_ASSIGN_OR_RETURN(const int64_t groups, attributes.Get<int64_t>("group", 1));
  if (groups < 1) return InvalidArgument("group is ", groups, ", but must be positive");
  return groups;
}

absl::Status CheckFilters(std::span<const int64_t> weights, int64_t groups) {
  if (weights.size() < 3 || weights.size() > 2 + kMaxSpatialRank) {
    return InvalidArgument("the weights are ", FormatShape(weights),
                           ", but must have rank 3, 4 or 5");
  }
  if (weights[0] % groups != 0) {
    return InvalidArgument("the weights are ", FormatShape(weights), ", whose ", weights[0],
                           " filters do not divide into ", groups, " groups");
  }
  return absl::OkStatus();
}

absl::StatusOr<Window> PlaceFilters(const WindowAttributes& attributes,
                                    std::span<const int64_t> input,
                                    std::span<const int64_t> weights, int64_t groups) {
  WEFT_RETURN_IF_ERROR(CheckFilters(weights, groups));
  WEFT_ASSIGN_OR_RETURN(Window window, attributes.Place(input, weights.subspan(2)));
  if (input[1] % groups != 0 || input[1] / groups != weights[1]) {
    return InvalidArgument("the input ", FormatShape(input), " has ", input[1],
                           " channels, but the weights ", FormatShape(weights), " take ",
                           weights[1],
                           groups == 1 ? "" : absl::StrCat(" in each of ", groups, " groups"));
  }
  return window;
}

Shape Grouped(Shape weights, int64_t groups) {
  if (groups == 1) return weights;
  weights[0] /= groups;
  weights.insert(weights.begin(), groups);
  return weights;
}

Shape OutputShape(int64_t batch, int64_t channels, const Window& window) {
  Shape shape = {batch, channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

}  // namespace weft::dnn
