#include "core/training/trainer/parts.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"

namespace weft::internal {
namespace {

template <typename T>
absl::StatusOr<Tensor> Widen(const Tensor& labels) {
  WEFT_ASSIGN_OR_RETURN(Tensor wide, Tensor::Allocate(DType::kInt64, labels.shape()));
  std::ranges::copy(labels.values<T>(), wide.mutable_data<int64_t>());
  return wide;
}

// The labels, in the type that the loss's kernel takes.
absl::StatusOr<Tensor> ReadLabels(Loss loss, const Tensor& labels) {
  if (loss == Loss::kModel) {
    if (!labels) return labels;
    return InvalidArgument("the model makes its own loss, so it takes labels only as an input");
  }
  if (!labels) return InvalidArgument("the loss needs labels, but none were given");
  if (loss == Loss::kMse) {
    if (labels.dtype() == DType::kFloat32) return labels;
    return InvalidArgument("the labels are ", labels.type_string(),
                           ", but the mean squared error takes float32");
  }
  switch (labels.dtype()) {
    case DType::kInt64:
      return labels;
    case DType::kInt32:
      return Widen<int32_t>(labels);
    case DType::kInt16:
      return Widen<int16_t>(labels);
    case DType::kInt8:
      return Widen<int8_t>(labels);
    case DType::kUint32:
      return Widen<uint32_t>(labels);
    case DType::kUint16:
      return Widen<uint16_t>(labels);
    case DType::kUint8:
      return Widen<uint8_t>(labels);
    default:
      return InvalidArgument("the labels are ", labels.type_string(),
                             ", but cross-entropy takes the numbers of classes, as int64");
  }
}

int64_t CountTerms(const TrainerOptions& options, const Tensor& labels, int64_t rows) {
  if (options.loss == Loss::kModel) return rows;
  if (options.loss == Loss::kMse) return labels.size();
  return labels.size() - std::ranges::count(labels.values<int64_t>(), options.ignore_index);
}

}  // namespace

absl::StatusOr<Batch> CutBatch(const Model& model, const TrainerOptions& options,
                               const NamedTensors& feeds, const Tensor& labels) {
  WEFT_ASSIGN_OR_RETURN(const int64_t rows, CountRows(model, feeds, options.shared_inputs));
  if (rows == 0) return InvalidArgument("the batch has no rows");
  WEFT_ASSIGN_OR_RETURN(const Tensor targets, ReadLabels(options.loss, labels));
  const int replicas = options.session.replicas;
  const auto micro_batches =
      static_cast<int>(std::clamp<int64_t>(rows / replicas, 1, options.micro_batches));
  // The loss's kernel checks the rest of their shape.
  const bool cuts_labels = targets && (replicas > 1 || micro_batches > 1);
  if (cuts_labels && (targets.rank() == 0 || targets.dim(0) != rows)) {
    return InvalidArgument("the labels are ", labels.type_string(), ", but the inputs have ", rows,
                           " rows");
  }

  Batch batch{.count = CountTerms(options, targets, rows)};
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    std::vector<BatchPart>& parts = batch.parts.emplace_back();
    for (int replica = 0; replica < replicas; ++replica) {
      const comm::Share own = comm::ShareOf(rows, replica, replicas);
      comm::Share share = comm::ShareOf(own.count, micro_batch, micro_batches);
      share.first += own.first;
      double weight = 0;
      if (share.count == 0) {
        share = {.first = 0, .count = 1};
      } else if (batch.count > 0) {
        // A model's own loss is a mean already, while the others' totals are sums.
        weight = static_cast<double>(options.loss == Loss::kModel ? share.count : 1) /
                 static_cast<double>(batch.count);
      }
      parts.push_back({RowsOf(feeds, options.shared_inputs, share),
                       cuts_labels ? RowsOf(targets, share) : targets, weight});
    }
  }
  return batch;
}

}  // namespace weft::internal
