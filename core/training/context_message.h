// What a client tells the training service, with a run or to release a context.

#ifndef CORE_TRAINING_CONTEXT_MESSAGE_H_
#define CORE_TRAINING_CONTEXT_MESSAGE_H_

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace weft::internal {

inline constexpr std::string_view kTrainingService = "training";

// What a run does with its pass.
enum class PassRole : uint8_t {
  kForward,   // It may save tensors.
  kBackward,  // It may restore them. What it leaves is freed when it ends.
  kNeither,   // It needs only the context's sums.
};

struct ContextMessage {
  std::string Encode() const {
    const uint64_t words[] = {context, pass, static_cast<uint64_t>(role)};
    return {reinterpret_cast<const char*>(words), sizeof(words)};
  }

  static absl::StatusOr<ContextMessage> Decode(std::string_view bytes) {
    uint64_t words[3];
    if (bytes.size() == sizeof(words)) {
      std::memcpy(words, bytes.data(), sizeof(words));
      if (words[2] <= static_cast<uint64_t>(PassRole::kNeither)) {
        return ContextMessage{words[0], words[1], static_cast<PassRole>(words[2])};
      }
    }
    return InvalidArgument("the request has a malformed autograd context");
  }

  uint64_t context = 0;
  uint64_t pass = 0;
  PassRole role = PassRole::kNeither;
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_CONTEXT_MESSAGE_H_
