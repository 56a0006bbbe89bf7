// Einsum and Det.
//
// Einsum takes its inputs from left to right, and makes each pair one batch of matrix products.

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <string>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/kernels/cast.h"
#include "core/kernels/dnn/product.h"
#include "core/kernels/einsum_equation.h"
#include "core/kernels/element_types.h"
#include "core/kernels/families.h"
#include "core/kernels/reductions.h"
#include "core/kernels/shared_loops.h"
#include "core/kernels/strided.h"

namespace weft::kernels {
namespace {

// A tensor with a label for each axis.
struct Term {
  Tensor tensor;
  std::string labels;
};

// Those of `labels` that are in `set`, and those that are not.
std::string Among(std::string labels, std::string_view set) {
  std::erase_if(labels, [&](char label) { return set.find(label) == std::string_view::npos; });
  return labels;
}
std::string Except(std::string labels, std::string_view set) {
  std::erase_if(labels, [&](char label) { return set.find(label) != std::string_view::npos; });
  return labels;
}

// y = a * b, for stacks of matrices of any of kWideTypes.
absl::Status MultiplySlowly(const Tensor& a, const Tensor& b, Tensor& y) {
  WEFT_ASSIGN_OR_RETURN(const RowLoop loop, SharedLoops::Get().multiply_add.For(y.dtype()));
  const size_t width = SizeOf(y.dtype());
  const int64_t rows = a.dim(1), depth = a.dim(2), columns = b.dim(2);
  std::ranges::fill(y.mutable_bytes(), std::byte{0});
  ParallelFor(0, a.dim(0) * rows, GrainFor(depth * columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      std::byte* sums = y.mutable_data() + (row * columns * width);
      for (int64_t k = 0; k < depth; ++k) {
        const Operand operands[] = {{a.data() + (((row * depth) + k) * width), 0},
                                    {b.data() + (((row / rows * depth) + k) * columns * width), 1},
                                    {sums, 1}};
        loop(operands, sums, columns);
      }
    }
  });
  return absl::OkStatus();
}

// One evaluation of an equation.
class Contraction {
 public:
  explicit Contraction(Allocator& allocator) : allocator_(allocator) { sizes_.fill(1); }

  // Learns the sizes of an input's labels. A size of 1 broadcasts.
  absl::Status Measure(const Term& input, int number) {
    for (int axis = 0; axis < input.tensor.rank(); ++axis) {
      const int64_t dim = input.tensor.dim(axis);
      const char label = input.labels[axis];
      int64_t& size = sizes_[static_cast<uint8_t>(label)];
      if (size == 1) size = dim;
      if ((dim != 1 && dim != size) || dim != input.tensor.dim(input.labels.find(label))) {
        return InvalidArgument("axis ", axis, " of input ", number, ", ",
                               input.tensor.type_string(),
                               ", differs in size from an earlier axis with the same label");
      }
    }
    return absl::OkStatus();
  }

  Shape ShapeOf(std::string_view labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_[static_cast<uint8_t>(label)]);
    return shape;
  }

  // `term` with the axes `labels`. It takes the diagonal of axes that share a label.
  absl::StatusOr<Tensor> Arrange(const Term& term, std::string_view labels) const {
    const Shape shape = ShapeOf(labels);
    const Shape given = BroadcastStrides(term.tensor.shape(), term.tensor.rank());
    Shape strides(shape.size());
    for (size_t axis = 0; axis < given.size(); ++axis) {
      if (given[axis] != 0) strides[labels.find(term.labels[axis])] += given[axis];
    }
    if (strides == BroadcastStrides(shape, shape.size())) return term.tensor.View(shape);
    WEFT_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(term.tensor.dtype(), shape, allocator_));
    CopyStrided(term.tensor, 0, shape, strides, out);
    return out;
  }

  // An input with each label once and no axis of size 1, summed over the labels not `needed`.
  absl::StatusOr<Term> Simplify(const Term& input, std::string_view needed) const {
    std::string labels;
    AxisSet summed;
    for (int axis = 0; axis < input.tensor.rank(); ++axis) {
      const char label = input.labels[axis];
      if (input.tensor.dim(axis) == 1 || input.labels.find(label) != axis) continue;
      summed[labels.size()] = needed.find(label) == std::string_view::npos;
      labels += label;
    }
    WEFT_ASSIGN_OR_RETURN(const Tensor x, Arrange(input, labels));
    if (summed.none()) return Term{x, labels};
    Term sums = {.labels = Among(labels, needed)};
    WEFT_ASSIGN_OR_RETURN(sums.tensor,
                          Tensor::Allocate(x.dtype(), ShapeOf(sums.labels), allocator_));
    WEFT_RETURN_IF_ERROR(SumOf(x, summed, allocator_, sums.tensor));
    return sums;
  }

  // The product of simplified terms, summed over the labels that both have and are not `needed`.
  absl::StatusOr<Term> Multiply(const Term& a, const Term& b, std::string_view needed) const {
    const std::string shared = Among(a.labels, b.labels);
    const std::string batch = Among(shared, needed);
    const std::string depth = Except(shared, needed);
    const std::string rows = Except(a.labels, shared);
    const std::string columns = Except(b.labels, shared);
    const DType dtype = a.tensor.dtype();
    Term product = {.labels = batch + rows + columns};
    WEFT_ASSIGN_OR_RETURN(product.tensor,
                          Tensor::Allocate(dtype, ShapeOf(product.labels), allocator_));

    // The fast product reads a transposed operand as it lies, as in attention's "bqd,bkd->bqk".
    const bool fast = dtype == DType::kFloat32 && !depth.empty();
    const bool flipped = fast && b.labels == batch + columns + depth;
    WEFT_ASSIGN_OR_RETURN(const Tensor left, Stack(a, batch, rows, depth));
    WEFT_ASSIGN_OR_RETURN(const Tensor right, flipped ? Stack(b, batch, columns, depth)
                                                      : Stack(b, batch, depth, columns));
    Tensor y = product.tensor.View({left.dim(0), left.dim(1), right.dim(flipped ? 1 : 2)});
    if (fast) {
      const auto view = dnn::Strided::Of(right);
      WEFT_RETURN_IF_ERROR(
          dnn::ComputeProduct(1, dnn::Strided::Of(left), flipped ? view.Transposed() : view, y));
    } else if (depth.empty()) {
      WEFT_ASSIGN_OR_RETURN(const RowLoop loop, SharedLoops::Get().multiply.For(dtype));
      RunRows(loop, {&left, &right}, y);
    } else {
      WEFT_RETURN_IF_ERROR(MultiplySlowly(left, right, y));
    }
    return product;
  }

 private:
  // `term` as a stack of matrices.
  absl::StatusOr<Tensor> Stack(const Term& term, const std::string& batch, const std::string& rows,
                               const std::string& columns) const {
    WEFT_ASSIGN_OR_RETURN(const Tensor x, Arrange(term, batch + rows + columns));
    return x.View(
        {NumElements(ShapeOf(batch)), NumElements(ShapeOf(rows)), NumElements(ShapeOf(columns))});
  }

  Allocator& allocator_;
  std::array<int64_t, 128> sizes_;  // By label.
};

absl::Status Einsum(const Equation& general, KernelContext& context) {
  WEFT_RETURN_IF_ERROR(RequireOneType(context));
  const int count = context.num_inputs();
  std::vector<int> ranks(count);
  for (int i = 0; i < count; ++i) ranks[i] = context.input(i).rank();
  WEFT_ASSIGN_OR_RETURN(const Equation equation, general.ForRanks(ranks));
  Contraction contraction(context.allocator());
  bool empty = false;
  for (int i = 0; i < count; ++i) {
    WEFT_RETURN_IF_ERROR(contraction.Measure({context.input(i), equation.inputs[i]}, i));
    empty |= context.input(i).size() == 0;
  }
  const DType dtype = context.input(0).dtype();
  const Shape shape = contraction.ShapeOf(equation.output);
  WEFT_RETURN_IF_ERROR(ByteSize(dtype, shape).status());
  if (empty) {
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutput(0, dtype, shape));
    std::ranges::fill(out->mutable_bytes(), std::byte{0});
    return absl::OkStatus();
  }

  Term result;
  for (int i = 0; i < count; ++i) {
    std::string needed = equation.output;
    for (int later = i + 1; later < count; ++later) needed += equation.inputs[later];
    WEFT_ASSIGN_OR_RETURN(Term term, contraction.Simplify({context.input(i), equation.inputs[i]},
                                                          needed + result.labels));
    if (i > 0) {
      // A label that was kept for this input may have turned out to broadcast.
      WEFT_ASSIGN_OR_RETURN(result, contraction.Simplify(result, needed + term.labels));
      WEFT_ASSIGN_OR_RETURN(term, contraction.Multiply(result, term, needed));
    }
    result = std::move(term);
  }
  WEFT_ASSIGN_OR_RETURN(Tensor out, contraction.Arrange(result, equation.output));
  context.SetOutput(0, std::move(out));
  return absl::OkStatus();
}

KernelOr CreateEinsum(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const auto text, setup.attributes().Get<std::string>("equation"));
  WEFT_ASSIGN_OR_RETURN(const Equation equation, Equation::Parse(text, setup.num_inputs()));
  return MakeKernel([equation](KernelContext& context) { return Einsum(equation, context); });
}

// Gaussian elimination with partial pivoting, which overwrites the matrix.
double Determinant(double* matrix, int64_t n) {
  double result = 1;
  for (int64_t k = 0; k < n; ++k) {
    double* const top = matrix + (k * n);
    double* const end = matrix + (n * n);
    double* pivot = top;
    for (double* row = top + n; row < end; row += n) {
      if (std::abs(row[k]) > std::abs(pivot[k]) || std::isnan(row[k])) pivot = row;
    }
    if (pivot != top) {
      std::swap_ranges(top + k, top + n, pivot + k);
      result = -result;
    }
    if (top[k] == 0) return 0;
    result *= top[k];
    for (double* row = top + n; row < end; row += n) {
      const double factor = row[k] / top[k];
      for (int64_t column = k + 1; column < n; ++column) row[column] -= factor * top[column];
    }
  }
  return result;
}

absl::Status Det(KernelContext& context) {
  const Tensor& x = context.input(0);
  if (!IsReal(x.dtype())) return UnsupportedType(x.dtype(), "float32, float64");
  if (x.rank() < 2 || x.dim(x.rank() - 2) != x.shape().back()) {
    return InvalidArgument("the input is ", x.type_string(), ", but must be of square matrices");
  }
  const int64_t n = x.shape().back();
  WEFT_ASSIGN_OR_RETURN(const Tensor wide, Convert(x, DType::kFloat64, context.allocator()));
  WEFT_ASSIGN_OR_RETURN(
      Tensor out, Tensor::Allocate(DType::kFloat64, Shape(x.shape().begin(), x.shape().end() - 2),
                                   context.allocator()));
  ParallelFor(0, out.size(), GrainFor(n * n), [&](int64_t begin, int64_t end) {
    std::vector<double> matrix;
    for (int64_t i = begin; i < end; ++i) {
      matrix.assign(wide.data<double>() + (i * n * n), wide.data<double>() + ((i + 1) * n * n));
      out.mutable_data<double>()[i] = Determinant(matrix.data(), n);
    }
  });
  return SetConverted(context, 0, out, x.dtype());
}

}  // namespace

void RegisterLinearAlgebra(KernelRegistry& registry) {
  registry.Register(Taking(kWideTypes, PureOp("Einsum", 1, INT_MAX, CreateEinsum)));
  registry.Register(Taking(kRealTypes, PureOp("Det", 1, 1, Stateless(Det))));
}

}  // namespace weft::kernels
