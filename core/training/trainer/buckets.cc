#include "core/training/trainer/buckets.h"

#include <map>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/graph/collective_ops.h"
#include "core/session/collective_kernels.h"

namespace weft::internal {
namespace {

// No other node may read `value`, so that the sum can take its place.
ValueId AllReduce(Writer& writer, ValueId value) {
  return writer.Emit({.op = "AllReduce",
                      .domain = std::string(kCollectiveDomain),
                      .opset = 1,
                      .inputs = {value},
                      .attributes = {{kSoleReader, 1}}},
                     1)[0];
}

ValueId Reshape(Writer& writer, ValueId value, const Shape& shape) {
  return writer.Op("Reshape", {value, writer.Ints(shape)}, {{"allowzero", 1}});
}

}  // namespace

std::vector<Bucket> FillBuckets(std::span<const Gradient> gradients, uint64_t bucket_bytes) {
  struct Open {
    Bucket bucket;
    uint64_t bytes = 0;
  };
  std::map<int, Open> by_stage;
  std::vector<Bucket> buckets;
  for (const Gradient& gradient : gradients) {
    const uint64_t bytes = NumElements(gradient.sum.shape) * sizeof(float);
    if (bytes >= bucket_bytes) {
      buckets.push_back({gradient});
      continue;
    }
    Open& open = by_stage[gradient.sum.stage];
    open.bucket.push_back(gradient);
    open.bytes += bytes;
    if (open.bytes >= bucket_bytes) buckets.push_back(std::exchange(open, {}).bucket);
  }
  for (auto& [stage, open] : by_stage) {
    if (!open.bucket.empty()) buckets.push_back(std::move(open.bucket));
  }
  return buckets;
}

void WriteAllReduce(Writer& writer, const Bucket& bucket) {
  const Gradient& first = bucket.front();
  writer.SetScope(absl::StrCat(first.sum.key.name, "/replicas"), first.sum.stage);
  const auto finish = [&](const Gradient& gradient) {
    return writer.Get(state_op::kFinishSum, gradient.sum, gradient.value);
  };
  if (bucket.size() == 1) {
    return writer.Put(state_op::kAccumulate, first.sum, AllReduce(writer, finish(first)));
  }

  Shape sizes;
  std::vector<ValueId> pieces;
  for (const Gradient& gradient : bucket) {
    sizes.push_back(NumElements(gradient.sum.shape));
    pieces.push_back(Reshape(writer, finish(gradient), {sizes.back()}));
  }
  const ValueId reduced = AllReduce(writer, writer.Op("Concat", pieces, {{"axis", 0}}));
  pieces =
      writer.Emit({.op = "Split", .opset = Writer::kOpset, .inputs = {reduced, writer.Ints(sizes)}},
                  static_cast<int>(bucket.size()));
  for (size_t i = 0; i < bucket.size(); ++i) {
    const KeptTensor& sum = bucket[i].sum;
    writer.Put(state_op::kAccumulate, sum, Reshape(writer, pieces[i], sum.shape));
  }
}

}  // namespace weft::internal
