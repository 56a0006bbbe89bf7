// DFT, STFT and MelWeightMatrix. They compute in float64.

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/fft.h"
#include "core/kernels/lines.h"

namespace weft::kernels {
namespace {

using Complex = Fft::Complex;

// A transform's tables are not counted against a worker's memory limit.
constexpr int64_t kMaxLength = int64_t{1} << 26;

absl::Status RequireLength(int64_t length, std::string_view name) {
  if (length >= 1 && length <= kMaxLength) return absl::OkStatus();
  return InvalidArgument(name, " is ", length, ", but must be from 1 to ", kMaxLength);
}

// A float64 tensor whose last axis holds a real part, and perhaps an imaginary one.
class Signal {
 public:
  static absl::StatusOr<Signal> Read(const Tensor& x, Allocator& allocator) {
    if (!IsReal(x.dtype()) || x.rank() < 2 || x.shape().back() < 1 || x.shape().back() > 2) {
      return InvalidArgument("the signal is ", x.type_string(), ", but must be of a real type, ",
                             "with a last size of 1, or of 2 for complex numbers");
    }
    WEFT_ASSIGN_OR_RETURN(Tensor wide, Convert(x, DType::kFloat64, allocator));
    return Signal(std::move(wide));
  }

  static absl::StatusOr<Signal> Allocate(Shape shape, Allocator& allocator) {
    WEFT_ASSIGN_OR_RETURN(Tensor x, Tensor::Allocate(DType::kFloat64, std::move(shape), allocator));
    return Signal(std::move(x));
  }

  const Tensor& tensor() const { return tensor_; }

  Complex Get(int64_t index) const {
    const auto* parts = tensor_.data<double>();
    return complex_ ? Complex(parts[2 * index], parts[(2 * index) + 1]) : parts[index];
  }

  void Set(int64_t index, Complex value) {
    auto* parts = tensor_.mutable_data<double>();
    parts[complex_ ? 2 * index : index] = value.real();
    if (complex_) parts[(2 * index) + 1] = value.imag();
  }

 private:
  explicit Signal(Tensor tensor)
      : tensor_(std::move(tensor)), complex_(tensor_.shape().back() == 2) {}

  Tensor tensor_;
  bool complex_;
};

// For each of `count` lines, in parallel: `load` fills a buffer, and `store` reads its transform.
using LineAccess = absl::FunctionRef<void(int64_t line, std::span<Complex> buffer)>;
void TransformLines(int64_t count, int64_t length, LineAccess load, LineAccess store) {
  if (count == 0) return;
  const Fft fft(length);
  ParallelFor(0, count, GrainFor(8 * fft.buffer_size()), [&](int64_t begin, int64_t end) {
    std::vector<Complex> buffer(fft.buffer_size());
    for (int64_t line = begin; line < end; ++line) {
      load(line, std::span(buffer).first(length));
      fft.Forward(buffer);
      store(line, buffer);
    }
  });
}

// One-sided, the forward transform gives half a spectrum, and the inverse takes one.
absl::Status Dft(int64_t given, bool inverse, bool onesided, KernelContext& context) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(const Signal in, Signal::Read(x, context.allocator()));
  if (context.input(2)) {
    WEFT_ASSIGN_OR_RETURN(given, ReadInt(context.input(2), "axis"));
  }
  WEFT_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
  const int last = x.rank() - 1;
  if (axis == last)
    return InvalidArgument("axis ", given, " is that of the real and imaginary parts");
  const bool to_real = inverse && onesided;
  int64_t length = to_real ? 2 * (x.dim(axis) - 1) : x.dim(axis);
  if (context.input(1)) {
    WEFT_ASSIGN_OR_RETURN(length, ReadInt(context.input(1), "dft_length"));
  }
  WEFT_RETURN_IF_ERROR(RequireLength(length, "dft_length"));
  Shape shape = x.shape();
  shape[axis] = onesided && !inverse ? (length / 2) + 1 : length;
  shape[last] = to_real ? 1 : 2;
  WEFT_ASSIGN_OR_RETURN(Signal out, Signal::Allocate(shape, context.allocator()));

  const Lines from({x.shape().data(), shape.size() - 1}, axis, axis + 1);
  const Lines to({shape.data(), shape.size() - 1}, axis, axis + 1);
  // The inverse transform is the forward one between two conjugations.
  const auto load = [&](int64_t line, std::span<Complex> buffer) {
    const int64_t start = from.Start(line);
    for (int64_t i = 0; i < length; ++i) {
      const bool mirrored = to_real && i > length / 2;
      const int64_t source = mirrored ? length - i : i;
      const Complex value = source < from.length ? in.Get(start + (source * from.inner)) : 0;
      buffer[i] = inverse != mirrored ? std::conj(value) : value;
    }
  };
  const auto store = [&](int64_t line, std::span<Complex> buffer) {
    const int64_t start = to.Start(line);
    for (int64_t i = 0; i < to.length; ++i) {
      out.Set(start + (i * to.inner),
              inverse ? std::conj(buffer[i]) / static_cast<double>(length) : buffer[i]);
    }
  };
  TransformLines(to.outer * to.inner, length, load, store);
  return SetConverted(context, 0, out.tensor(), x.dtype());
}

KernelOr CreateDft(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const int64_t axis,
                        setup.attributes().Get<int64_t>("axis", setup.opset() < 20 ? 1 : -2));
  WEFT_ASSIGN_OR_RETURN(const bool inverse, ReadFlag(setup, "inverse", false));
  WEFT_ASSIGN_OR_RETURN(const bool onesided, ReadFlag(setup, "onesided", false));
  return MakeKernel([=](KernelContext& context) { return Dft(axis, inverse, onesided, context); });
}

absl::Status Stft(bool onesided, KernelContext& context) {
  const Tensor& given = context.input(0);
  // PyTorch's exporters leave out the last axis of a real signal.
  const Tensor x = given.rank() == 2 ? given.View({given.dim(0), given.dim(1), 1}) : given;
  if (x.rank() != 3) {
    return InvalidArgument("the signal is ", x.type_string(),
                           ", but must be [batch,length,1 or 2]");
  }
  WEFT_ASSIGN_OR_RETURN(const Signal in, Signal::Read(x, context.allocator()));
  WEFT_ASSIGN_OR_RETURN(const int64_t step, ReadInt(context.input(1), "frame_step"));
  Tensor window;
  int64_t length = x.dim(1);
  if (context.input(2)) {
    WEFT_ASSIGN_OR_RETURN(window, Convert(context.input(2), DType::kFloat64, context.allocator()));
    length = window.size();
  }
  if (context.input(3)) {
    WEFT_ASSIGN_OR_RETURN(length, ReadInt(context.input(3), "frame_length"));
  }
  WEFT_RETURN_IF_ERROR(RequireLength(length, "frame_length"));
  if (window && window.shape() != Shape{length}) {
    return InvalidArgument("the window is ", FormatShape(window.shape()), ", but frame_length is ",
                           length);
  }
  if (step < 1 || length > x.dim(1)) {
    return InvalidArgument("cannot take frames of length ", length, " in steps of ", step, " from ",
                           x.type_string());
  }
  const int64_t frames = ((x.dim(1) - length) / step) + 1;
  const int64_t bins = onesided ? (length / 2) + 1 : length;
  WEFT_ASSIGN_OR_RETURN(Signal out,
                        Signal::Allocate({x.dim(0), frames, bins, 2}, context.allocator()));
  const auto load = [&](int64_t frame, std::span<Complex> buffer) {
    const int64_t start = (frame / frames * x.dim(1)) + (frame % frames * step);
    for (int64_t i = 0; i < length; ++i) {
      buffer[i] = in.Get(start + i) * (window ? window.data<double>()[i] : 1.0);
    }
  };
  const auto store = [&](int64_t frame, std::span<Complex> buffer) {
    for (int64_t i = 0; i < bins; ++i) out.Set((frame * bins) + i, buffer[i]);
  };
  TransformLines(x.dim(0) * frames, length, load, store);
  return SetConverted(context, 0, out.tensor(), x.dtype());
}

KernelOr CreateStft(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool onesided, ReadFlag(setup, "onesided", true));
  return MakeKernel([onesided](KernelContext& context) { return Stft(onesided, context); });
}

double ToMel(double hertz) { return 2595 * std::log10(1 + (hertz / 700)); }
double ToHertz(double mel) { return 700 * (std::pow(10, mel / 2595) - 1); }

absl::Status MelWeightMatrix(DType dtype, KernelContext& context) {
  WEFT_ASSIGN_OR_RETURN(const int64_t bands, ReadInt(context.input(0), "num_mel_bins"));
  WEFT_ASSIGN_OR_RETURN(const int64_t length, ReadInt(context.input(1), "dft_length"));
  WEFT_ASSIGN_OR_RETURN(const int64_t rate, ReadInt(context.input(2), "sample_rate"));
  WEFT_ASSIGN_OR_RETURN(const double lowest, ReadNumber(context.input(3), "lower_edge_hertz"));
  WEFT_ASSIGN_OR_RETURN(const double highest, ReadNumber(context.input(4), "upper_edge_hertz"));
  WEFT_RETURN_IF_ERROR(RequireLength(length, "dft_length"));
  const int64_t bins = (length / 2) + 1;
  const auto bin_of = [&](double hertz) {
    return std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate));
  };
  if (rate < 1 || !(lowest >= 0 && lowest <= highest && bin_of(highest) <= bins)) {
    return InvalidArgument("the bands from ", lowest, " to ", highest,
                           " Hz do not lie between 0 and half of the sample rate, ", rate);
  }
  WEFT_ASSIGN_OR_RETURN(Tensor out,
                        Tensor::Allocate(DType::kFloat64, {bins, bands}, context.allocator()));
  std::ranges::fill(out.mutable_values<double>(), 0);
  const double step = (ToMel(highest) - ToMel(lowest)) / static_cast<double>(bands + 2);
  const auto edge = [&](int64_t i) {
    const double bin = bin_of(ToHertz(ToMel(lowest) + (static_cast<double>(i) * step)));
    return std::clamp<int64_t>(static_cast<int64_t>(bin), 0, bins - 1);
  };
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t low = edge(band), peak = edge(band + 1), high = edge(band + 2);
    double* column = out.mutable_data<double>() + band;
    for (int64_t bin = low; bin < high; ++bin) {
      const int64_t foot = bin < peak ? low : high;
      column[bin * bands] =
          static_cast<double>(std::abs(bin - foot)) / static_cast<double>(std::abs(peak - foot));
    }
    column[peak * bands] = 1;
  }
  return SetConverted(context, 0, out, dtype);
}

KernelOr CreateMelWeightMatrix(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const DType dtype, ReadType(setup, "output_datatype", DType::kFloat32));
  return MakeKernel([dtype](KernelContext& context) { return MelWeightMatrix(dtype, context); });
}

}  // namespace

void RegisterSpectra(KernelRegistry& registry) {
  registry.Register(Taking(kRealTypes, PureOp("DFT", 1, 2, CreateDft)));
  registry.Register(Since(20, Taking(kRealTypes, PureOp("DFT", 1, 3, CreateDft))));
  registry.Register(Taking(kRealTypes, PureOp("STFT", 2, 4, CreateStft)));
  registry.Register(Taking(kRealTypes, PureOp("MelWeightMatrix", 5, 5, CreateMelWeightMatrix), 3));
}

}  // namespace weft::kernels
