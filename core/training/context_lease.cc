#include "core/training/context_lease.h"

#include <unistd.h>

#include <atomic>
#include <random>

namespace weft::internal {

// Each process counts up from a random point among 2^64. The pid keeps a forked child apart.
uint64_t NewContextId() {
  static std::atomic<uint64_t> next = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<uint64_t>()(entropy);
  }();
  return next.fetch_add(1, std::memory_order_relaxed) + (static_cast<uint64_t>(getpid()) << 40);
}

ContextLease::~ContextLease() {
  for (const auto& [place, deployment] : reached_) {
    deployment->Tell(place.second, kTrainingService, ContextMessage{.context = id_}.Encode());
  }
}

void ContextLease::Attach(RunSpec& spec, const std::shared_ptr<Deployment>& deployment, int worker,
                          Role role, uint64_t pass) {
  spec.service = kTrainingService;
  spec.context = ContextMessage{id_, pass, role}.Encode();
  std::lock_guard lock(mutex_);
  reached_.try_emplace({deployment->epoch().get(), worker}, deployment);
}

NamedBuffers ContextLease::Run(Dispatch& dispatch, const std::shared_ptr<Deployment>& deployment,
                               const LoadedProgram& program, int replica, const Feeds& feeds,
                               RunSpec spec, Role role, uint64_t pass) {
  NamedBuffers outputs;
  for (int stage = 0; stage < deployment->stages(); ++stage) {
    if (program.stages[stage].is_empty) continue;
    const int worker = deployment->WorkerOf(replica, stage);
    Attach(spec, deployment, worker, role, pass);
    outputs.merge(dispatch.RunStage(program, worker, feeds, spec));
  }
  return outputs;
}

}  // namespace weft::internal
