#include "core/kernels/dnn/onednn.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_threadpool.h>

#include <algorithm>
#include <functional>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

#include "absl/cleanup/cleanup.h"
#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/dnn/strided.h"
#include "core/kernels/support.h"

namespace weft::dnn {
namespace {

absl::Status Check(dnnl_status_t status, std::string_view action) {
  if (status == dnnl_success) return absl::OkStatus();
  return {status == dnnl_out_of_memory ? absl::StatusCode::kResourceExhausted
                                       : absl::StatusCode::kInternal,
          absl::StrCat("oneDNN could not ", action, ": ", dnnl_status2str(status))};
}

// Lends this thread's ParallelFor team to oneDNN for a scope. oneDNN's idea of the number of
// threads is thread-local, and is put back for the sake of a host program that also uses it.
class Team final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  Team() {
    dnnl_threadpool_interop_get_max_concurrency(&previous_size_);
    dnnl_threadpool_interop_set_max_concurrency(size_);
  }
  ~Team() override { dnnl_threadpool_interop_set_max_concurrency(previous_size_); }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  int get_num_threads() const override { return size_; }
  bool get_in_parallel() const override { return InParallelFor(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}

  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    ParallelFor(0, count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) task(static_cast<int>(i), count);
    });
  }

 private:
  const int size_ = MaxParallelThreads();
  int previous_size_ = 1;
};

// Null if it could not be made, which every call that takes it then reports.
dnnl_engine_t Engine() {
  static dnnl_engine* const engine = [] {
    dnnl_engine_t made = nullptr;
    dnnl_engine_create(&made, dnnl_cpu, 0);
    return made;
  }();
  return engine;
}

dnnl_status_t Append(dnnl_post_ops_t list, const PostOp& op) {
  if (op.accumulate) return dnnl_post_ops_append_sum(list, 1, 0, dnnl_data_type_undef);
  switch (op.activation) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      // oneDNN's ReLU turns NaN into 0, which would hide a broken input. ELU with no negative part
      // keeps it, but gives -0, which adding 0 mends.
      if (const dnnl_status_t status = dnnl_post_ops_append_eltwise(list, dnnl_eltwise_elu, 0, 0)) {
        return status;
      }
      return dnnl_post_ops_append_eltwise(list, dnnl_eltwise_linear, 1, 0);
    case Activation::kGeluErf:
      return dnnl_post_ops_append_eltwise(list, dnnl_eltwise_gelu_erf, 0, 0);
    case Activation::kGeluTanh:
      return dnnl_post_ops_append_eltwise(list, dnnl_eltwise_gelu_tanh, 0, 0);
  }
  return dnnl_success;
}

// A matrix as BLAS describes it.
struct BlasOperand {
  char transposed;
  int64_t leading;
};

BlasOperand ForBlas(const Matrix& m) {
  if (m.column_stride == 1 || m.columns == 1) return {'N', m.rows == 1 ? m.columns : m.row_stride};
  return {'T', m.column_stride};
}

// Reads `b` once, where it lies. Decoding a token is mostly this, and is bound by memory.
void MultiplyRow(float alpha, const float* row, const Matrix& b, float* out) {
  constexpr int64_t kColumnsInLine = 16;  // So that threads share few of the cache's lines.
  const int64_t lines = (b.columns + kColumnsInLine - 1) / kColumnsInLine;
  ParallelFor(0, lines, kernels::GrainFor(kColumnsInLine * b.rows),
              [&](int64_t begin, int64_t end) {
                const int64_t first = begin * kColumnsInLine;
                const int64_t size = std::min(end * kColumnsInLine, b.columns) - first;
                const float* start = b.data + (first * b.column_stride);
                if (b.row_stride == 1 || b.rows == 1) {
                  DotWithRows(alpha, row, start, b.column_stride, b.rows, out + first, size);
                } else {
                  WeighRows(alpha, row, start, b.row_stride, b.rows, out + first, size);
                }
              });
}

}  // namespace

absl::StatusOr<Layout> MakeLayout(std::span<const int64_t> dims, dnnl_format_tag_t format) {
  dnnl_memory_desc_t layout = nullptr;
  WEFT_RETURN_IF_ERROR(
      Check(dnnl_memory_desc_create_with_tag(&layout, static_cast<int>(dims.size()), dims.data(),
                                             dnnl_f32, format),
            "describe a tensor"));
  return Layout(layout, dnnl_memory_desc_destroy);
}

absl::StatusOr<Layout> RowMajorLayout(std::span<const int64_t> dims) {
  dnnl_memory_desc_t layout = nullptr;
  WEFT_RETURN_IF_ERROR(Check(
      dnnl_memory_desc_create_with_strides(&layout, static_cast<int>(dims.size()), dims.data(),
                                           dnnl_f32, kernels::StridesOf(dims).data()),
      "describe a tensor"));
  return Layout(layout, dnnl_memory_desc_destroy);
}

bool SameLayout(const Layout& a, const Layout& b) {
  return dnnl_memory_desc_equal(a.get(), b.get()) != 0;
}

absl::StatusOr<LaidOut> Reorder(const LaidOut& source, Layout layout, Allocator& allocator) {
  const auto count = static_cast<int64_t>(dnnl_memory_desc_get_size(layout.get()) / sizeof(float));
  WEFT_ASSIGN_OR_RETURN(Tensor elements, Tensor::Allocate(DType::kFloat32, {count}, allocator));
  const auto describe = [&](auto* description, auto engine, auto attributes) {
    return dnnl_reorder_primitive_desc_create(description, source.layout.get(), engine,
                                              layout.get(), engine, attributes);
  };
  WEFT_ASSIGN_OR_RETURN(const Primitive reorder, Primitive::Create(describe));
  WEFT_RETURN_IF_ERROR(
      reorder.Run({{DNNL_ARG_FROM, source.elements.data()}, {DNNL_ARG_TO, elements.mutable_data()}},
                  allocator));
  return LaidOut{std::move(layout), std::move(elements)};
}

Geometry::Geometry(const Window& window) {
  for (size_t i = 0; i < window.size(); ++i) {
    strides[i] = window[i].stride;
    gaps[i] = window[i].dilation - 1;
    pads_begin[i] = window[i].pad_begin;
    pads_end[i] = window[i].pad_end;
  }
}

absl::StatusOr<Primitive> Primitive::Create(Describe describe,
                                            std::initializer_list<PostOp> post_ops) {
  constexpr std::string_view kAction = "make code for these sizes";
  const Team team;
  dnnl_primitive_attr_t attributes = nullptr;
  dnnl_post_ops_t list = nullptr;
  const absl::Cleanup destroy = [&] {
    dnnl_post_ops_destroy(list);
    dnnl_primitive_attr_destroy(attributes);
  };
  WEFT_RETURN_IF_ERROR(Check(dnnl_primitive_attr_create(&attributes), kAction));
  WEFT_RETURN_IF_ERROR(Check(dnnl_post_ops_create(&list), kAction));
  for (const PostOp& op : post_ops) WEFT_RETURN_IF_ERROR(Check(Append(list, op), kAction));
  WEFT_RETURN_IF_ERROR(Check(dnnl_primitive_attr_set_post_ops(attributes, list), kAction));
  WEFT_RETURN_IF_ERROR(Check(
      dnnl_primitive_attr_set_scratchpad_mode(attributes, dnnl_scratchpad_mode_user), kAction));

  Primitive result;
  dnnl_primitive_desc_t description = nullptr;
  WEFT_RETURN_IF_ERROR(Check(describe(&description, Engine(), attributes), kAction));
  result.description_.reset(description, dnnl_primitive_desc_destroy);

  dnnl_primitive_t primitive = nullptr;
  WEFT_RETURN_IF_ERROR(Check(dnnl_primitive_create(&primitive, description), kAction));
  result.primitive_.reset(primitive, dnnl_primitive_destroy);

  dnnl_memory_desc_t weights = nullptr;
  WEFT_RETURN_IF_ERROR(
      Check(dnnl_memory_desc_clone(
                &weights, dnnl_primitive_desc_query_md(description, dnnl_query_weights_md, 0)),
            kAction));
  result.weights_layout_.reset(weights, dnnl_memory_desc_destroy);
  return result;
}

absl::StatusOr<Layout> Primitive::LayoutOf(int role) const {
  const const_dnnl_memory_desc_t held =
      dnnl_primitive_desc_query_md(description_.get(), dnnl_query_exec_arg_md, role);
  dnnl_memory_desc_t layout = nullptr;
  WEFT_RETURN_IF_ERROR(Check(dnnl_memory_desc_clone(&layout, held), "describe a tensor"));
  return Layout(layout, dnnl_memory_desc_destroy);
}

absl::Status Primitive::Run(std::initializer_list<Argument> arguments, Allocator& scratch) const {
  Team team;
  dnnl_stream_t stream = nullptr;
  absl::InlinedVector<dnnl_exec_arg_t, 6> bound;
  const absl::Cleanup destroy = [&] {
    for (const dnnl_exec_arg_t& argument : bound) dnnl_memory_destroy(argument.memory);
    dnnl_stream_destroy(stream);
  };
  const auto layout_of = [&](int role) {
    return dnnl_primitive_desc_query_md(description_.get(), dnnl_query_exec_arg_md, role);
  };
  const auto bind = [&](int role, const void* data) {
    dnnl_exec_arg_t& argument = bound.emplace_back(dnnl_exec_arg_t{role, nullptr});
    return Check(
        dnnl_memory_create(&argument.memory, layout_of(role), Engine(), const_cast<void*>(data)),
        "take an operand");
  };

  for (const Argument& argument : arguments) {
    if (argument.data != nullptr) WEFT_RETURN_IF_ERROR(bind(argument.role, argument.data));
  }
  StorageRef scratchpad;
  if (const size_t size = dnnl_memory_desc_get_size(layout_of(DNNL_ARG_SCRATCHPAD)); size > 0) {
    WEFT_ASSIGN_OR_RETURN(scratchpad, scratch.Allocate(size));
    WEFT_RETURN_IF_ERROR(bind(DNNL_ARG_SCRATCHPAD, scratchpad->data()));
  }
  WEFT_RETURN_IF_ERROR(
      Check(dnnl_threadpool_interop_stream_create(&stream, Engine(), &team), "start"));
  return Check(dnnl_primitive_execute(primitive_.get(), stream, static_cast<int>(bound.size()),
                                      bound.data()),
               "run");
}

std::string_view Primitive::implementation() const {
  const char* name = "";
  dnnl_primitive_desc_query(description_.get(), dnnl_query_impl_info_str, 0,
                            static_cast<void*>(&name));
  return name;
}

absl::StatusOr<Primitive> PrimitiveCache::Get(
    Shape key, absl::FunctionRef<absl::StatusOr<Primitive>()> create) {
  key.push_back(MaxParallelThreads());
  const auto find = [&] {
    return std::ranges::find(entries_, key, &std::pair<Shape, Primitive>::first);
  };
  {
    const std::lock_guard lock(mutex_);
    if (const auto entry = find(); entry != entries_.end()) {
      std::rotate(entries_.begin(), entry, entry + 1);
      return entries_.front().second;
    }
  }
  // This takes milliseconds, for which steps of other sizes need not wait.
  WEFT_ASSIGN_OR_RETURN(Primitive primitive, create());
  const std::lock_guard lock(mutex_);
  if (const auto entry = find(); entry != entries_.end()) return entry->second;
  if (entries_.size() == kCapacity) entries_.pop_back();
  entries_.emplace(entries_.begin(), std::move(key), primitive);
  return primitive;
}

absl::Status MultiplyMatrices(float alpha, const Matrix& a, const Matrix& b, float* out,
                              int64_t out_row_stride) {
  if (a.rows == 0 || b.columns == 0) return absl::OkStatus();
  if (a.columns == 0) {
    for (int64_t i = 0; i < a.rows; ++i) std::fill_n(out + (i * out_row_stride), b.columns, 0.0f);
    return absl::OkStatus();
  }
  if (a.rows == 1 && a.column_stride == 1) {
    MultiplyRow(alpha, a.data, b, out);
    return absl::OkStatus();
  }
  Team team;
  const BlasOperand left = ForBlas(a);
  const BlasOperand right = ForBlas(b);
  return Check(dnnl_threadpool_interop_sgemm(left.transposed, right.transposed, a.rows, b.columns,
                                             a.columns, alpha, a.data, left.leading, b.data,
                                             right.leading, 0, out, out_row_stride, &team),
               "multiply matrices");
}

}  // namespace weft::dnn
