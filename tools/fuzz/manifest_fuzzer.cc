// A checkpoint's manifest.

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "core/training/checkpoint_manifest.h"
#include "tools/fuzz/fuzzer.h"

namespace weft::fuzz {
namespace {

using internal::Manifest;

// Puts the right checksum in its place, or no mutation would get past it.
std::string WithChecksum(std::string_view input) {
  constexpr std::string_view kField = "\"crc32\": \"";
  constexpr size_t kDigits = 8;
  std::string text(input);
  const size_t field = text.find(kField);
  const size_t comma = text.find(',');
  if (field == std::string::npos || comma != field + kField.size() + kDigits + 1) return text;
  std::string covered = text.substr(comma);
  std::erase_if(covered, [](char c) { return absl::ascii_isspace(c); });
  return text.replace(field + kField.size(), kDigits, internal::ChecksumOf(covered));
}

class ManifestFuzzer final : public Fuzzer {
 public:
  std::vector<std::string> Seeds() override {
    const Manifest empty = {.state = {.optimizer = "sgd"}};
    const Manifest full = {
        .state = {"adamw", 12, 0.001, {{"epoch", 2}, {"a row\xff", -5}}},
        .parts = {
            {internal::PartName(1, 0), 96, "0a1b2c3d", {{"w", {2, 3}}, {"w@exp_avg", {2, 3}}}},
            {internal::PartName(1, 1), 68, "00000000", {{"b", {}}}}}};
    return {FormatManifest(empty), FormatManifest(full)};
  }

  bool Run(std::string_view input) override {
    const absl::StatusOr<Manifest> manifest = internal::ParseManifest(WithChecksum(input));
    if (!manifest.ok()) return false;
    for (const Manifest::Part& part : manifest->parts) {
      CHECK(!absl::StrContains(part.name, '/')) << part.name;
      for (const auto& [key, shape] : part.tensors) CHECK_OK(ByteSize(DType::kFloat32, shape));
    }
    const absl::StatusOr<Manifest> again = internal::ParseManifest(FormatManifest(*manifest));
    CHECK_OK(again);
    CHECK_EQ(again->state.steps, manifest->state.steps);
    CHECK_EQ(again->state.learning_rate, manifest->state.learning_rate);
    CHECK(again->state.position == manifest->state.position);
    return true;
  }
};

[[maybe_unused]] const bool kIsRegistered = Register<ManifestFuzzer>("manifest");

}  // namespace
}  // namespace weft::fuzz
