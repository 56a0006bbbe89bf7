// Operators that pick elements by their values: TopK, Unique, NonZero and Compress.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/element_types.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/families.h"
#include "core/kernels/lines.h"

namespace weft::kernels {
namespace {

// Maps numbers to unsigned integers in the same order. The two zeros are equal, and so are all
// NaNs, which come last.
struct OrderKey {
  static constexpr uint64_t kSign = uint64_t{1} << 63;

  uint64_t operator()(int64_t x) const { return static_cast<uint64_t>(x) ^ kSign; }
  uint64_t operator()(double x) const {
    if (std::isnan(x)) return UINT64_MAX;
    const auto bits = std::bit_cast<uint64_t>(x);
    return x < 0 ? ~bits : bits | kSign;
  }
};

// The OrderKey of each element, so that one sort serves every type.
absl::StatusOr<Tensor> OrderKeys(const Tensor& x, Allocator& allocator) {
  if (x.dtype() == DType::kUint64) return x;
  DType dtype = DType::kInt64;
  RowLoop loop = MapRow<OrderKey, int64_t>;
  if (IsReal(x.dtype())) {
    dtype = WideType(x.dtype());
    loop = dtype == DType::kFloat32 ? MapRow<OrderKey, float> : MapRow<OrderKey, double>;
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor wide, Convert(x, dtype, allocator));
  WEFT_ASSIGN_OR_RETURN(Tensor keys, Tensor::Allocate(DType::kUint64, x.shape(), allocator));
  RunRows(loop, {&wide}, keys);
  return keys;
}

// Of equal elements, the one with the lower index comes first.
absl::Status TopK(int64_t given, int64_t k, bool largest, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
  if (k < 0 || k > x.dim(axis)) {
    return InvalidArgument("cannot take ", k, " elements from axis ", axis, " of ",
                           x.type_string());
  }
  Shape shape = x.shape();
  shape[axis] = k;
  WEFT_ASSIGN_OR_RETURN(const Tensor keys, OrderKeys(x, context.allocator()));
  WEFT_ASSIGN_OR_RETURN(Tensor * values, context.AllocateOutput(0, x.dtype(), shape));
  WEFT_ASSIGN_OR_RETURN(Tensor indices,
                        Tensor::Allocate(DType::kInt64, shape, context.allocator()));

  const Lines from(x.shape(), axis, axis + 1);
  const Lines to(shape, axis, axis + 1);
  const size_t width = SizeOf(x.dtype());
  const uint64_t flip = largest ? UINT64_MAX : 0;
  const int64_t count = values->size() == 0 ? 0 : from.outer * from.inner;
  ParallelFor(0, count, GrainFor(from.length), [&](int64_t begin, int64_t end) {
    std::vector<std::pair<uint64_t, int64_t>> line(begin < end ? from.length : 0);
    for (int64_t n = begin; n < end; ++n) {
      const int64_t source = from.Start(n);
      const int64_t target = to.Start(n);
      for (int64_t i = 0; i < from.length; ++i) {
        line[i] = {keys.data<uint64_t>()[source + (i * from.inner)] ^ flip, i};
      }
      std::nth_element(line.begin(), line.begin() + k, line.end());
      std::sort(line.begin(), line.begin() + k);
      for (int64_t i = 0; i < k; ++i) {
        const int64_t place = target + (i * to.inner);
        indices.mutable_data<int64_t>()[place] = line[i].second;
        std::memcpy(values->mutable_data() + (place * width),
                    x.data() + ((source + (line[i].second * from.inner)) * width), width);
      }
    }
  });
  context.SetOutput(1, std::move(indices));
  return absl::OkStatus();
}

KernelOr CreateTopK(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis, setup.attributes().Get<int64_t>("axis", -1));
  WEFT_ASSIGN_OR_RETURN(const bool largest, ReadFlag(setup, "largest", true));
  if (setup.opset() < 10) {
    WEFT_ASSIGN_OR_RETURN(const int64_t k, setup.attributes().Get<int64_t>("k"));
    return MakeKernel([=](KernelContext& context) { return TopK(axis, k, largest, context); });
  }
  return MakeKernel([=](KernelContext& context) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const int64_t k, ReadInt(context.input(1), "K"));
    return TopK(axis, k, largest, context);
  });
}

// Input 0 and the axis to choose slices along. With no axis given, the input is flattened.
struct Slices {
  static absl::StatusOr<Slices> Of(const KernelContext& context, std::optional<int64_t> given) {
    const Tensor& x = context.input(0);
    if (!given) return Slices{x.View({x.size()}), 0};
    WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(*given, x.rank()));
    return Slices{x, axis};
  }

  // Sets output 0 to the slices numbered `chosen`.
  absl::Status Take(std::span<const int64_t> chosen, KernelContext& context) const {
    Shape shape = x.shape();
    shape[axis] = std::ssize(chosen);
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), std::move(shape)));
    if (out->size() == 0) return absl::OkStatus();
    const Lines lines(x.shape(), axis, axis + 1);
    const size_t bytes = lines.inner * SizeOf(x.dtype());
    std::byte* to = out->mutable_data();
    for (int64_t n = 0; n < lines.outer; ++n) {
      for (const int64_t index : chosen) {
        std::memcpy(to, x.data() + (((n * lines.length) + index) * bytes), bytes);
        to += bytes;
      }
    }
    return absl::OkStatus();
  }

  Tensor x;
  int axis;
};

absl::StatusOr<std::optional<int64_t>> ReadOptionalAxis(const KernelSetup& setup) {
  if (!setup.attributes().Has("axis")) return std::nullopt;
  return setup.attributes().Get<int64_t>("axis");
}

absl::Status SetList(KernelContext& context, int index, std::span<const int64_t> list) {
  if (!context.has_output(index)) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(Tensor * out,
                        context.AllocateOutput(index, DType::kInt64, {std::ssize(list)}));
  std::ranges::copy(list, out->mutable_data<int64_t>());
  return absl::OkStatus();
}

absl::Status Unique(std::optional<int64_t> axis, bool sorted, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Slices slices, Slices::Of(context, axis));
  WEFT_ASSIGN_OR_RETURN(const Tensor keys, OrderKeys(slices.x, context.allocator()));
  const Lines lines(keys.shape(), slices.axis, slices.axis + 1);
  const auto less = [&](int64_t a, int64_t b) {
    for (int64_t block = 0; block < keys.size(); block += lines.length * lines.inner) {
      const uint64_t* first = keys.data<uint64_t>() + block + (a * lines.inner);
      const uint64_t* second = keys.data<uint64_t>() + block + (b * lines.inner);
      const auto [p, q] = std::mismatch(first, first + lines.inner, second);
      if (p != first + lines.inner) return *p < *q;
    }
    return false;
  };
  // From the allocator, as an empty tensor's axis may be of any length.
  WEFT_ASSIGN_OR_RETURN(Tensor scratch,
                        Tensor::Allocate(DType::kInt64, {lines.length}, context.allocator()));
  const std::span<int64_t> order = scratch.mutable_values<int64_t>();
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), less);

  // Each is a run of equal slices in `order`, which starts with the earliest.
  std::vector<std::span<const int64_t>> groups;
  for (size_t begin = 0, end = 1; begin < order.size(); begin = end++) {
    while (end < order.size() && !less(order[begin], order[end])) ++end;
    groups.push_back(order.subspan(begin, end - begin));
  }
  if (!sorted) std::ranges::sort(groups, {}, [](const auto& group) { return group[0]; });

  std::vector<int64_t> firsts;
  std::vector<int64_t> inverse(order.size());
  std::vector<int64_t> counts;
  for (const std::span<const int64_t> group : groups) {
    for (const int64_t index : group) inverse[index] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  WEFT_RETURN_IF_ERROR(SetList(context, 1, firsts));
  WEFT_RETURN_IF_ERROR(SetList(context, 2, inverse));
  WEFT_RETURN_IF_ERROR(SetList(context, 3, counts));
  return slices.Take(firsts, context);
}

KernelOr CreateUnique(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto axis, ReadOptionalAxis(setup));
  WEFT_ASSIGN_OR_RETURN(const bool sorted, ReadFlag(setup, "sorted", true));
  return MakeKernel([=](KernelContext& context) { return Unique(axis, sorted, context); });
}

std::vector<int64_t> TruePlaces(const Tensor& flags) {
  std::vector<int64_t> places;
  for (int64_t i = 0; i < flags.size(); ++i) {
    if (ElementAt<bool>(flags.data(), i)) places.push_back(i);
  }
  return places;
}

absl::Status NonZero(KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Tensor flags, Convert(x, DType::kBool, context.allocator()));
  std::vector<int64_t> places = TruePlaces(flags);
  const int64_t count = std::ssize(places);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, DType::kInt64, {x.rank(), count}));
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    for (int64_t i = 0; i < count; ++i) {
      out->mutable_data<int64_t>()[(axis * count) + i] = places[i] % x.dim(axis);
      places[i] /= x.dim(axis);
    }
  }
  return absl::OkStatus();
}

absl::Status Compress(std::optional<int64_t> axis, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const Slices slices, Slices::Of(context, axis));
  const Tensor& condition = context.input(1);
  WEFT_RETURN_IF_ERROR(RequireType(condition, DType::kBool, "the condition"));
  if (condition.rank() != 1) {
    return InvalidArgument("the condition is ", condition.type_string(),
                           ", but must have one dimension");
  }
  const std::vector<int64_t> chosen = TruePlaces(condition);
  if (!chosen.empty() && chosen.back() >= slices.x.dim(slices.axis)) {
    return InvalidArgument("the condition is true at ", chosen.back(), ", but there are only ",
                           slices.x.dim(slices.axis), " slices to choose from");
  }
  return slices.Take(chosen, context);
}

KernelOr CreateCompress(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto axis, ReadOptionalAxis(setup));
  return MakeKernel([axis](KernelContext& context) { return Compress(axis, context); });
}

}  // namespace

void RegisterSelection(KernelRegistry& registry) {
  KernelDef top = PureOp("TopK", 1, 1, CreateTopK);
  top.max_outputs = 2;
  registry.Register(top);
  top.min_inputs = top.max_inputs = 2;
  registry.Register(Since(10, top));

  KernelDef unique = PureOp("Unique", 1, 1, CreateUnique);
  unique.max_outputs = 4;
  registry.Register(unique);
  registry.Register(PureOp("NonZero", 1, 1, Stateless(NonZero)));
  registry.Register(PureOp("Compress", 2, 2, CreateCompress));
}

}  // namespace weft::kernels
