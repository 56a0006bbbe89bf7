// The JSON file that says what a checkpoint holds, and the names of a checkpoint's files.

#ifndef CORE_TRAINING_CHECKPOINT_MANIFEST_H_
#define CORE_TRAINING_CHECKPOINT_MANIFEST_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/training/checkpoint.h"

namespace weft::internal {

inline constexpr std::string_view kManifestName = "weft-checkpoint.json";

struct Manifest {
  struct Part {
    std::string name;
    uint64_t bytes = 0;
    std::string checksum;
    std::map<std::string, Shape> tensors;  // By key.
  };

  CheckpointState state;
  std::vector<Part> parts;
};

std::string FormatManifest(const Manifest& manifest);
// An error's message completes the sentence "The manifest ...".
absl::StatusOr<Manifest> ParseManifest(std::string_view text);

// The entry's name in its safetensors file: printable ASCII, and distinct for distinct entries.
std::string KeyOf(const CheckpointEntry& entry);

// The CRC-32 of `bytes`, in eight hexadecimal digits.
std::string ChecksumOf(std::string_view bytes);

// Each save has a random number, so it never writes over a file of the checkpoint before it.
std::string PartName(uint64_t save, size_t index);
std::string DraftManifestName(uint64_t save);
// Whether one of those two could have made `name`. No other file is ever removed.
bool IsNameFromASave(std::string_view name);

}  // namespace weft::internal

#endif  // CORE_TRAINING_CHECKPOINT_MANIFEST_H_
