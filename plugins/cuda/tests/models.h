// Small models with random weights, made of the operators that PyTorch's exporters use.

#ifndef PLUGINS_CUDA_TESTS_MODELS_H_
#define PLUGINS_CUDA_TESTS_MODELS_H_

#include <cstdint>

#include "core/tensorweft.h"

namespace weft::cuda {

enum class Architecture : uint8_t { kMlp, kBert, kGpt2 };

inline constexpr int64_t kVocabulary = 61;

// Its first half is pinned to stage 0, and the rest to stage 1.
absl::StatusOr<Model> MakeModel(Architecture architecture);

// `length` is at most 16.
Feeds MakeFeeds(Architecture architecture, int64_t batch, int64_t length);

}  // namespace weft::cuda

#endif  // PLUGINS_CUDA_TESTS_MODELS_H_
