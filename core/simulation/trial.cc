#include "core/simulation/trial.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace weft::simulation {

Values RollValues(Dice& dice, int64_t count, int largest) {
  Values values(count);
  for (float& value : values) value = static_cast<float>(dice.Between(-largest, largest));
  return values;
}

std::string Difference(const Tensor& actual, const Shape& shape, std::span<const float> expected) {
  if (actual.dtype() != DType::kFloat32 || actual.shape() != shape) {
    return absl::StrCat("it is ", actual.type_string(), ", not ",
                        FormatType(DType::kFloat32, shape));
  }
  const auto [wrong, right] = std::ranges::mismatch(actual.values<float>(), expected);
  if (right == expected.end()) return "";
  return absl::StrCat("element ", right - expected.begin(), " of ", actual.type_string(), " is ",
                      *wrong, ", not ", *right);
}

void Spoil(Tensor tensor) { std::ranges::fill(tensor.mutable_bytes(), std::byte{0x7f}); }

Tensor Trial::MakeTensor(Shape shape, std::span<const float> values) {
  return Tensor::FromBytes(DType::kFloat32, std::move(shape), std::as_bytes(values), memory_)
      .value();
}

Tensor Trial::Copy(const Tensor& tensor) { return tensor.Clone(memory_).value(); }

bool Trial::Succeeded(std::string_view what, const absl::Status& status, Stopped stopped) {
  const std::string outcome = absl::StrCat(what, ": ", status.ToString());
  journal_.NoteProgress(outcome);
  if (status.ok()) return true;
  if (stopped == Stopped::kPerhaps &&
      (absl::IsCancelled(status) || absl::IsDeadlineExceeded(status))) {
    journal_.Count("stopped", what);
    return false;
  }
  ++failures_;
  last_failure_ = outcome;
  journal_.Count("failed", what);
  // A Promise, and the plugin ABI, turn a callback that is destroyed uncalled into such an error.
  if (absl::StrContains(status.message(), "abandoned")) {
    journal_.Violate(Breach::kDoneNotOnce, outcome);
  } else if (network_.damage() == Damage::kNone && !scenario_.has_short_timeouts()) {
    journal_.Violate(Breach::kUnprovokedError, outcome);
  }
  return false;
}

void Trial::Expect(std::string_view what, const std::string& difference) {
  if (difference.empty()) return journal_.Count("right", what);
  journal_.Violate(Breach::kWrongValue, absl::StrCat(what, ": ", difference));
}

void Trial::Expect(std::string_view what, const absl::StatusOr<Tensor>& actual, const Shape& shape,
                   std::span<const float> expected, Stopped stopped) {
  if (Succeeded(what, actual.status(), stopped)) Expect(what, Difference(*actual, shape, expected));
}

bool Trial::may_have_lost_a_member() const {
  return network_.damage() == Damage::kMember || scenario_.has_short_timeouts();
}

}  // namespace weft::simulation
