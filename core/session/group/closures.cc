#include "core/session/group/closures.h"

#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft::internal {

std::string Closure::Encode() const {
  std::string text = absl::StrCat(steps);
  for (const auto& [step, count] : counts) absl::StrAppend(&text, " ", step, " ", count);
  return text;
}

std::optional<Closure> Closure::Decode(std::string_view text) {
  std::vector<uint64_t> numbers;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    if (!absl::SimpleAtoi(word, &numbers.emplace_back())) return std::nullopt;
  }
  if (numbers.size() % 2 == 0) return std::nullopt;
  Closure closure{.steps = numbers[0]};
  for (size_t i = 1; i < numbers.size(); i += 2) closure.counts[numbers[i]] = numbers[i + 1];
  return closure;
}

void Closures::Add(uint64_t scope, int rank, Closure closure) {
  closed_.try_emplace({scope, rank}, std::move(closure));
}

bool Closures::WillNeverSend(uint64_t scope, int rank, const comm::Key& key) const {
  if (unsent_.contains({rank, key})) return true;
  const auto closure = closed_.find({scope, rank});
  if (closure == closed_.end()) return false;
  const auto count = closure->second.counts.find(key.step);
  return count == closure->second.counts.end() || key.id >= count->second;
}

std::optional<int> Closures::AbsentFrom(uint64_t scope, uint64_t step) const {
  for (auto entry = closed_.lower_bound({scope, 0});
       entry != closed_.end() && entry->first.first == scope; ++entry) {
    if (step - scope > entry->second.steps) return entry->first.second;
  }
  return std::nullopt;
}

}  // namespace weft::internal
