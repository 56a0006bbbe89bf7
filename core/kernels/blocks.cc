// Operators that move blocks of elements: DepthToSpace, SpaceToDepth, ReverseSequence and Col2Im.

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/choice.h"
#include "core/kernels/families.h"
#include "core/kernels/scalar_math.h"
#include "core/kernels/strided.h"

namespace weft::kernels {
namespace {

// Sets the output, of `shape`, to input 0 seen as `split` with its axes put in `order`.
absl::Status Shuffle(KernelContext& context, const Shape& split, const Shape& order, Shape shape) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), std::move(shape)));
  if (out->size() == 0) return absl::OkStatus();
  const Shape dense = StridesOf(split);
  Shape dims;
  Shape strides;
  for (const int64_t axis : order) {
    dims.push_back(split[axis]);
    strides.push_back(dense[axis]);
  }
  CopyStrided(x, 0, dims, strides, *out);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ReadBlockSize(const KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t size, setup.attributes().Get<int64_t>("blocksize"));
  if (size < 1 || size > INT32_MAX) return InvalidArgument("blocksize ", size, " is out of range");
  return size;
}

absl::Status Indivisible(const Tensor& x, int64_t size) {
  return InvalidArgument("the input is ", x.type_string(),
                         ", but must be [N,C,H,W] and divide into blocks of ", size, " by ", size);
}

// A size that ByteSize refuses, if the product overflows.
int64_t Scaled(int64_t dim, int64_t factor) {
  int64_t product = 0;
  return __builtin_mul_overflow(dim, factor, &product) ? -1 : product;
}

enum class Depth : uint8_t { kChannelInside, kChannelOutside };

KernelOr CreateDepthToSpace(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t size, ReadBlockSize(setup));
  WEFT_ASSIGN_OR_RETURN(const auto depth, ReadChoice<Depth>(setup, "mode", {"DCR", "CRD"}));
  return MakeKernel([size, depth](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    if (x.rank() != 4 || x.dim(1) % (size * size) != 0) return Indivisible(x, size);
    const int64_t n = x.dim(0), c = x.dim(1) / (size * size), h = x.dim(2), w = x.dim(3);
    const Shape shape = {n, c, Scaled(h, size), Scaled(w, size)};
    if (depth == Depth::kChannelInside) {
      return Shuffle(context, {n, size, size, c, h, w}, {0, 3, 4, 1, 5, 2}, shape);
    }
    return Shuffle(context, {n, c, size, size, h, w}, {0, 1, 4, 2, 5, 3}, shape);
  });
}

KernelOr CreateSpaceToDepth(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t size, ReadBlockSize(setup));
  return MakeKernel([size](KernelContext& context) -> absl::Status {
    const Tensor& x = context.input(0);
    if (x.rank() != 4 || x.dim(2) % size != 0 || x.dim(3) % size != 0) return Indivisible(x, size);
    const int64_t n = x.dim(0), c = x.dim(1), h = x.dim(2) / size, w = x.dim(3) / size;
    return Shuffle(context, {n, c, h, size, w, size}, {0, 3, 5, 1, 2, 4},
                   {n, Scaled(c, size * size), h, w});
  });
}

absl::Status ReverseSequence(int time_axis, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Shape lengths, ReadInts(context.input(1), "sequence_lens"));
  if (x.rank() < 2 || std::ssize(lengths) != x.dim(1 - time_axis)) {
    return InvalidArgument("sequence_lens has ", lengths.size(),
                           " elements, but needs one for each ", "index of axis ", 1 - time_axis,
                           " of ", x.type_string());
  }
  for (const int64_t length : lengths) {
    if (length < 0 || length > x.dim(time_axis)) {
      return InvalidArgument("sequence length ", length, " is out of range [0, ", x.dim(time_axis),
                             "]");
    }
  }
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), x.shape()));
  if (out->size() == 0) return absl::OkStatus();
  const int64_t inner = Product(x.shape(), 2, x.rank());
  const size_t bytes = inner * SizeOf(x.dtype());
  ParallelFor(0, x.size() / inner, GrainFor(inner), [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      int64_t index[] = {n / x.dim(1), n % x.dim(1)};
      const int64_t length = lengths[index[1 - time_axis]];
      if (index[time_axis] < length) index[time_axis] = length - 1 - index[time_axis];
      std::memcpy(out->mutable_data() + (n * bytes),
                  x.data() + (((index[0] * x.dim(1)) + index[1]) * bytes), bytes);
    }
  });
  return absl::OkStatus();
}

KernelOr CreateReverseSequence(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t batch, setup.attributes().Get<int64_t>("batch_axis", 1));
  WEFT_ASSIGN_OR_RETURN(const int64_t time, setup.attributes().Get<int64_t>("time_axis", 0));
  if (std::min(batch, time) != 0 || std::max(batch, time) != 1) {
    return InvalidArgument("batch_axis is ", batch, " and time_axis is ", time,
                           ", but one must be 0 and the other 1");
  }
  return MakeKernel(std::bind_front(ReverseSequence, static_cast<int>(time)));
}

// How blocks were taken from an image. Each list has an entry for each spatial axis.
struct Unfolding {
  // Gives absent lists their defaults, checks all, and counts the places of a block.
  absl::Status Complete() {
    const size_t rank = image.size();
    if (strides.empty()) strides.assign(rank, 1);
    if (dilations.empty()) dilations.assign(rank, 1);
    if (pads.empty()) pads.assign(2 * rank, 0);
    // With this bound, no product of two of them overflows.
    const auto fits = [](const Shape& list, size_t size, int64_t least) {
      return list.size() == size &&
             std::ranges::all_of(list, [&](int64_t n) { return n >= least && n <= INT32_MAX; });
    };
    if (rank == 0 || !fits(image, rank, 0) || !fits(block, rank, 1) || !fits(strides, rank, 1) ||
        !fits(dilations, rank, 1) || !fits(pads, 2 * rank, 0)) {
      return InvalidArgument("image_shape ", FormatShape(image), ", block_shape ",
                             FormatShape(block), ", strides ", FormatShape(strides), ", dilations ",
                             FormatShape(dilations), " and pads ", FormatShape(pads),
                             " are out of range, or disagree in their number of axes");
    }
    for (size_t a = 0; a < rank; ++a) {
      const int64_t room = image[a] + pads[a] + pads[rank + a] - (dilations[a] * (block[a] - 1));
      places.push_back(room < 1 ? 0 : ((room - 1) / strides[a]) + 1);
    }
    WEFT_RETURN_IF_ERROR(ByteSize(DType::kUint8, block).status());
    return ByteSize(DType::kUint8, places).status();
  }

  Shape strides, dilations, pads, image, block, places;
};

// Adds the row for element `tap` of the block, which has a value for each place, to one image.
template <typename T>
void AddTap(const Unfolding& u, int64_t tap, const T* row, T* image) {
  std::array<Shape, 2> strides = {StridesOf(u.places), StridesOf(u.image)};
  Shape inside(u.image.size());  // The counts of places at which the tap is not in the padding.
  for (size_t a = inside.size(); a-- > 0; tap /= u.block[a]) {
    const int64_t shift = (tap % u.block[a] * u.dilations[a]) - u.pads[a];
    const auto places_before = [&](int64_t pixel) {
      return std::clamp<int64_t>((pixel - shift + u.strides[a] - 1) / u.strides[a], 0, u.places[a]);
    };
    const int64_t first = places_before(0);
    inside[a] = places_before(u.image[a]) - first;
    if (inside[a] == 0) return;
    row += first * strides[0][a];
    image += ((first * u.strides[a]) + shift) * strides[1][a];
    if (inside[a] > 1) strides[1][a] *= u.strides[a];
  }
  const RowWalker walker(inside, strides);
  walker.Walk(0, NumElements(inside), [&](int64_t, const RowWalker::Offsets& at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      T& pixel = image[at[1] + (i * walker.stride(0, 1))];
      pixel = Plus{}(pixel, row[at[0] + (i * walker.stride(0, 0))]);
    }
  });
}

absl::Status Col2Im(Unfolding u, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(u.image, ReadInts(context.input(1), "image_shape"));
  WEFT_ASSIGN_OR_RETURN(u.block, ReadInts(context.input(2), "block_shape"));
  WEFT_RETURN_IF_ERROR(u.Complete());
  const int64_t taps = NumElements(u.block);
  const int64_t places = NumElements(u.places);
  if (x.rank() != 3 || x.dim(1) % taps != 0 || x.dim(2) != places) {
    return InvalidArgument("the input is ", x.type_string(), ", but must be [N,C*", taps, ",",
                           places, "]");
  }
  Shape shape = {x.dim(0), x.dim(1) / taps};
  for (const int64_t dim : u.image) shape.push_back(dim);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, x.dtype(), std::move(shape)));
  std::ranges::fill(out->mutable_bytes(), std::byte{0});
  if (out->size() == 0 || x.size() == 0) return absl::OkStatus();
  const int64_t pixels = NumElements(u.image);
  return WithNumberType(x.dtype(), [&]<typename T>(T) {
    ParallelFor(0, out->size() / pixels, GrainFor(taps * places), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin * taps; row < end * taps; ++row) {
        AddTap(u, row % taps, x.data<T>() + (row * places),
               out->mutable_data<T>() + (row / taps * pixels));
      }
    });
    return absl::OkStatus();
  });
}

KernelOr CreateCol2Im(KernelSetup& setup) {
  Unfolding u;
  const std::pair<const char*, Shape*> lists[] = {
      {"strides", &u.strides}, {"dilations", &u.dilations}, {"pads", &u.pads}};
  for (const auto& [name, list] : lists) {
    WEFT_ASSIGN_OR_RETURN(const auto given, setup.attributes().Get<std::vector<int64_t>>(name, {}));
    list->assign(given.begin(), given.end());
  }
  return MakeKernel([u](KernelContext& context) { return Col2Im(u, context); });
}

}  // namespace

void RegisterBlocks(KernelRegistry& registry) {
  registry.Register(PureOp("DepthToSpace", 1, 1, CreateDepthToSpace));
  registry.Register(PureOp("SpaceToDepth", 1, 1, CreateSpaceToDepth));
  registry.Register(PureOp("ReverseSequence", 2, 2, CreateReverseSequence));
  registry.Register(Taking(kNumberTypes, PureOp("Col2Im", 3, 3, CreateCol2Im)));
}

}  // namespace weft::kernels
