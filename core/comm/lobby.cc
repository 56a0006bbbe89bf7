#include "core/comm/lobby.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::comm {
namespace {

constexpr absl::Duration kLogInterval = absl::Seconds(10);

std::string MachineOf(std::string_view address) {
  return std::string(address.substr(0, address.rfind(':')));
}

}  // namespace

std::optional<uint64_t> Lobby::Enter(uint64_t caller, std::string_view address) {
  addresses_.emplace(caller, address);
  by_machine_[MachineOf(address)].insert(caller);
  if (addresses_.size() <= capacity_) return std::nullopt;
  const auto busiest = std::ranges::max_element(by_machine_, {}, [](const auto& machine) {
    const std::set<uint64_t>& callers = machine.second;
    return std::pair(callers.size(), UINT64_MAX - *callers.begin());
  });
  const uint64_t oldest = *busiest->second.begin();
  Leave(oldest);
  return oldest;
}

void Lobby::Leave(uint64_t caller) {
  const auto entry = addresses_.extract(caller);
  if (entry.empty()) return;
  const auto machine = by_machine_.find(MachineOf(entry.mapped()));
  machine->second.erase(caller);
  if (machine->second.empty()) by_machine_.erase(machine);
}

std::string Lobby::NoteRefusal(uint64_t caller, const absl::Status& reason, absl::Duration now) {
  if (now < quiet_until_) {
    ++unreported_;
    return "";
  }
  quiet_until_ = now + kLogInterval;
  std::string line = "refused a caller";
  if (const auto entry = addresses_.find(caller); entry != addresses_.end()) {
    absl::StrAppend(&line, " at ", entry->second);
  }
  if (unreported_ > 0) {
    absl::StrAppend(&line, " (and ", std::exchange(unreported_, 0), " more since the last report)");
  }
  return absl::StrCat(line, ": ", reason.message());
}

}  // namespace weft::comm
