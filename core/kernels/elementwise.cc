#include "core/kernels/elementwise.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include "absl/strings/str_join.h"
#include "core/base/parallel_for.h"
#include "core/kernels/strided.h"

namespace weft::kernels {
namespace {

// Operands that lie along one row of the output.
struct Row {
  void Add(const void* data, int64_t step, size_t width) {
    operands[arity] = {data, step};
    widths[arity++] = static_cast<int64_t>(width);
  }

  // Computes `count` elements of `out` from number `first`, with each operand moved on by
  // `offsets`.
  void Run(RowLoop loop, const RowWalker::Offsets& offsets, Tensor& out, int64_t first,
           int64_t count) const {
    std::array<Operand, RowWalker::kMaxOperands> moved = operands;
    for (int k = 0; k < arity; ++k) {
      moved[k].data = static_cast<const std::byte*>(moved[k].data) + (offsets[k] * widths[k]);
    }
    loop(moved.data(), out.mutable_data() + (first * SizeOf(out.dtype())), count);
  }

  // For when the whole output is this one row.
  void RunAll(RowLoop loop, Tensor& out) const {
    ParallelFor(0, out.size(), kGrainElements, [&](int64_t begin, int64_t end) {
      Run(loop, {begin * operands[0].step, begin * operands[1].step, begin * operands[2].step}, out,
          begin, end - begin);
    });
  }

  std::array<Operand, RowWalker::kMaxOperands> operands = {};
  std::array<int64_t, RowWalker::kMaxOperands> widths = {};
  int arity = 0;
};

std::array<std::pair<DType, RowLoop>, 7> ByType(const TypedLoops& loops) {
  return {{{DType::kFloat32, loops.float32},
           {DType::kFloat64, loops.float64},
           {DType::kInt32, loops.int32},
           {DType::kInt64, loops.int64},
           {DType::kUint32, loops.uint32},
           {DType::kUint64, loops.uint64},
           {DType::kBool, loops.boolean}}};
}

}  // namespace

absl::StatusOr<RowLoop> TypedLoops::For(DType dtype) const {
  if (dtype == DType::kFloat32 && float32 != nullptr) return float32;
  for (const auto& [type, loop] : ByType(*this)) {
    if (type == dtype && loop != nullptr) return loop;
  }
  return UnsupportedType(dtype, absl::StrJoin(Types(), ", "));
}

std::vector<DType> TypedLoops::Types() const {
  std::vector<DType> types;
  for (const auto& [type, loop] : ByType(*this)) {
    if (loop != nullptr) types.push_back(type);
  }
  return types;
}

void RunRows(RowLoop loop, std::initializer_list<const Tensor*> inputs, Tensor& out) {
  if (out.size() == 0) return;
  Row row;
  const auto is_flat = [&](const Tensor* in) {
    return in->size() == out.size() || in->size() == 1;
  };
  if (std::ranges::all_of(inputs, is_flat)) {
    for (const Tensor* in : inputs) row.Add(in->data(), in->size() != 1, SizeOf(in->dtype()));
    row.RunAll(loop, out);
    return;
  }

  std::array<Shape, RowWalker::kMaxOperands> strides;
  size_t arity = 0;
  for (const Tensor* in : inputs) strides[arity++] = BroadcastStrides(in->shape(), out.rank());
  const RowWalker walker(out.shape(), {strides.data(), arity});
  for (const Tensor* in : inputs) {
    row.Add(in->data(), walker.stride(0, row.arity), SizeOf(in->dtype()));
  }
  ParallelFor(0, out.size(), kGrainElements, [&](int64_t begin, int64_t end) {
    walker.Walk(begin, end, [&](int64_t first, const RowWalker::Offsets& offsets, int64_t count) {
      row.Run(loop, offsets, out, first, count);
    });
  });
}

absl::Status ComputeUnary(KernelContext& context, RowLoop loop, DType result,
                          std::initializer_list<const void*> scalars) {
  const Tensor& x = context.input(0);
  WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutputOver({0}, 0, result, x.shape()));
  Row row;
  row.Add(x.data(), 1, SizeOf(x.dtype()));
  for (const void* scalar : scalars) row.Add(scalar, 0, 0);
  row.RunAll(loop, *out);
  return absl::OkStatus();
}

absl::Status ComputeBinary(KernelContext& context, RowLoop loop, DType result, const Tensor& b) {
  const Tensor& a = context.input(0);
  if (a.size() <= kGrainElements && a.size() > 0 &&
      std::ranges::equal(a.shape(), b.shape(), std::equal_to<>())) {
    // Broadcasting and sharing out would take longer than the arithmetic.
    WEFT_ASSIGN_OR_RETURN(Tensor * out, context.AllocateOutputOver({0, 1}, 0, result, a.shape()));
    const Operand operands[RowWalker::kMaxOperands] = {{a.data(), 1}, {b.data(), 1}};
    loop(operands, out->mutable_data(), a.size());
    return absl::OkStatus();
  }
  WEFT_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(a.shape(), b.shape()));
  WEFT_ASSIGN_OR_RETURN(Tensor * out,
                        context.AllocateOutputOver({0, 1}, 0, result, std::move(shape)));
  RunRows(loop, {&a, &b}, *out);
  return absl::OkStatus();
}

KernelDef UnaryOp(std::string op, const TypedLoops& loops) {
  const auto create = [loops](KernelSetup&) -> KernelOr {
    return MakeKernel([loops](KernelContext& context) -> absl::Status {
      const DType dtype = context.input(0).dtype();
      WEFT_ASSIGN_OR_RETURN(const RowLoop loop, loops.For(dtype));
      return ComputeUnary(context, loop, dtype);
    });
  };
  return Taking(loops.Types(), PureOp(std::move(op), 1, 1, create));
}

}  // namespace weft::kernels
