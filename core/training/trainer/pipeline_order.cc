#include "core/training/trainer/pipeline_order.h"

#include <algorithm>

namespace weft::internal {

std::vector<int> LeadsOf(int stages, std::span<const StageLink> links) {
  std::vector reaches(stages, std::vector<bool>(stages));
  for (const StageLink& link : links) reaches[link.from][link.to] = true;
  for (int via = 0; via < stages; ++via) {
    for (int from = 0; from < stages; ++from) {
      for (int to = 0; reaches[from][via] && to < stages; ++to) {
        if (reaches[via][to]) reaches[from][to] = true;
      }
    }
  }
  // One micro-batch for each stage that is strictly downstream keeps them all busy.
  std::vector<int> leads(stages);
  for (int from = 0; from < stages; ++from) {
    for (int to = 0; to < stages; ++to) {
      if (reaches[from][to] && !reaches[to][from]) ++leads[from];
    }
  }
  return leads;
}

std::vector<Turn> OneForwardOneBackward(std::span<const int> leads, int micro_batches) {
  const auto stages = static_cast<int>(leads.size());
  std::vector<Turn> turns;
  for (int round = -std::ranges::max(leads); round < micro_batches; ++round) {
    for (int stage = 0; stage < stages; ++stage) {
      const int ahead = round + leads[stage];
      if (ahead >= 0 && ahead < micro_batches) turns.push_back({stage, ahead});
    }
    for (int stage = stages - 1; round >= 0 && stage >= 0; --stage) {
      turns.push_back({stage, round, /*is_backward=*/true});
    }
  }
  return turns;
}

}  // namespace weft::internal
