// Sums gradients over the replicas, while the backward pass that makes them still runs.

#ifndef CORE_TRAINING_TRAINER_BUCKETS_H_
#define CORE_TRAINING_TRAINER_BUCKETS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/training/trainer/writer.h"

namespace weft::internal {

struct Gradient {
  KeptTensor sum;            // Over the micro-batches of a step, in its context.
  ValueId value = kNoValue;  // One micro-batch's term.
};

// The gradients of one stage that share an all-reduce.
using Bucket = std::vector<Gradient>;

// `gradients` are in the order in which the backward pass makes them. One of `bucket_bytes` or more
// goes alone. Smaller ones wait for each other until they have that much together.
std::vector<Bucket> FillBuckets(std::span<const Gradient> gradients, uint64_t bucket_bytes);

// Adds the last micro-batch's terms, and replaces each sum by that of all the replicas.
void WriteAllReduce(Writer& writer, const Bucket& bucket);

}  // namespace weft::internal

#endif  // CORE_TRAINING_TRAINER_BUCKETS_H_
