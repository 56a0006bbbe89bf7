// The tensors that an End offers, fetches and adopts.

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/simulation/network/end.h"

namespace weft::simulation {
namespace {

using plugin::Code;
using plugin::Status;
using plugin::StatusCallback;
using plugin::TensorView;
using plugin::TransferId;
using Event = Network::Event;

Status TransferFailed() { return {Code::kUnavailable, "the transfer failed"}; }

std::span<const std::byte> BytesOf(const TensorView& view) {
  return {static_cast<const std::byte*>(view.data), view.size};
}

}  // namespace

void End::Offer(TransferId id, TensorView source, StatusCallback done) {
  Lock lock = place_.network.Acquire();
  Status status;
  if (Decide(Event::kOffer, source.size).fails || drain_ == nullptr) {
    status = TransferFailed();
  } else if (!sources_.try_emplace(id, Source{source}).second) {
    status = {Code::kInvalidArgument, absl::StrCat("transfer ", id, " is already on offer")};
  }
  Finish(std::move(lock), std::move(done), std::move(status));
}

void End::Fetch(TransferId id, TensorView destination, StatusCallback done) {
  Lock lock = place_.network.Acquire();
  if (drain_ == nullptr) return Finish(std::move(lock), std::move(done), TransferFailed());
  const Network::Fate fate = Decide(Event::kFetch, destination.size);
  if (fate.defect == Defect::kDropsADone) return lock.unlock();
  auto land = [id, destination, fate, ticket = Keep(std::move(done))](End& self, Lock lock) {
    Status status = self.Copy(id, destination, fate);
    self.Finish(std::move(lock), self.Take(ticket), std::move(status));
  };
  if (fate.defect == Defect::kNeverFinishes) return;
  if (fate.at_once && !place_.network.IsCut(*this)) return land(*this, std::move(lock));
  Cross(fate.delay, land);
}

End::Source* End::FindSource(TransferId id, uint64_t size) {
  if (twin_ == nullptr || broken_) return nullptr;
  const auto found = twin_->sources_.find(id);
  return found != twin_->sources_.end() && found->second.view.size == size ? &found->second
                                                                           : nullptr;
}

Status End::Copy(TransferId id, TensorView destination, Network::Fate fate) {
  char* const bytes = static_cast<char*>(destination.data);
  const Source* source = FindSource(id, destination.size);
  if (source == nullptr || fate.fails || fate.defect == Defect::kFailsUnprovoked) {
    std::fill_n(bytes, destination.size / 2, '\x7f');  // A real one may have got part of the way.
    return TransferFailed();
  }
  std::copy_n(static_cast<const char*>(source->view.data), destination.size, bytes);
  // The least change to a float, where no kernel will refuse it. A short tensor may be the header
  // of a collective.
  const bool is_last_node = node() == place_.network.scenario().nodes - 1;
  if (fate.defect == Defect::kCorruptsAByte && is_last_node && destination.size > 128) {
    ++bytes[destination.size - sizeof(float)];
  }
  return {};
}

StatusCallback End::Release(TransferId id, StatusCallback done) {
  Lock lock = place_.network.Acquire();
  if (drain_ == nullptr) return done;
  const Network::Fate fate = Decide(Event::kRelease);
  const auto source = sources_.extract(id);
  if (source && source.mapped().adopted && !broken_) {
    place_.network.journal().Violate(Breach::kExportChanged,
                                     Describe() + " released a tensor that is still adopted");
  }
  if (fate.defect == Defect::kNeverReleases) {
    Keep(std::move(done));
  } else {
    Finish(std::move(lock), std::move(done), source && !fate.fails ? Status() : TransferFailed());
  }
  return {};
}

Tensor End::Adopt(TransferId id, uint64_t size) {
  const Lock lock = place_.network.Acquire();
  Source* source = place_.network.IsCut(*this) ? nullptr : FindSource(id, size);
  if (source == nullptr) return {};
  source->adopted = true;
  return Tensor::FromBytes(DType::kUint8, {static_cast<int64_t>(size)}, BytesOf(source->view))
      .value();
}

void End::EndAdoption(TransferId id, const Tensor& view) {
  const Lock lock = place_.network.Acquire();
  Source* source = FindSource(id, view.size());
  if (source == nullptr) return;
  source->adopted = false;
  if (!std::ranges::equal(BytesOf(source->view), view.bytes())) {
    place_.network.journal().Violate(Breach::kExportChanged,
                                     Describe() + " adopted a tensor that its sender then changed");
  }
}

}  // namespace weft::simulation
