#include "core/transport/conformance/cases/transfer.h"

namespace weft::conformance {

Transfer::Transfer(Side& side, Role from, plugin::TransferId id, size_t size)
    : Transfer(side, from, id, side.NewBuffer(size)) {}

Transfer::Transfer(Side& side, Role from, plugin::TransferId id, Buffer& buffer)
    : side_(&side),
      end_(side.end()),
      sends_(side.is(from)),
      id_(id),
      seed_(side.NextNumber()),
      buffer_(&buffer) {}

void Transfer::Offer() {
  if (!sends_) return;
  buffer_->Fill(seed_);
  Announce(end_.Offer(id_, buffer_->view()));
}

void Transfer::Announce(const Outcome& offered) {
  side_->AwaitOk(offered);
  side_->Send(absl::StrCat("offer ", seed_), offered.options());
}

std::string& Transfer::options() {
  if (!options_) options_ = side_->Receive(absl::StrCat("offer ", seed_));
  return *options_;
}

void Transfer::Start() {
  if (!sends_) fetched = end_.Fetch(id_, buffer_->view(), options());
}

void Transfer::Check() {
  if (sends_) return;
  side_->AwaitOk(fetched);
  side_->RequirePattern(*buffer_, seed_, "a transfer succeeded with wrong bytes");
  side_->Send(absl::StrCat("release ", seed_));
}

void Transfer::Release() {
  if (!sends_) return;
  side_->Receive(absl::StrCat("release ", seed_));
  side_->AwaitOk(end_.Release(id_));
  side_->RequirePattern(*buffer_, seed_, "a source was written to");
}

void Transfer::RequireRightOrFailed() {
  if (sends_ || !side_->Await(fetched).ok()) return;
  side_->RequirePattern(*buffer_, seed_, "an interrupted transfer called wrong bytes a success");
}

void Move(Side& side, Role from, size_t size, size_t source_offset, size_t destination_offset) {
  Buffer& buffer = side.NewBuffer(size, side.is(from) ? source_offset : destination_offset);
  Transfer(side, from, 1'000'000 + side.NextNumber(), buffer).Run();
}

std::vector<Transfer> StartBothWays(Side& side, int count, size_t size) {
  std::vector<Transfer> transfers;
  for (int id = 1; id <= count; ++id) {
    for (const Role from : kRoles) transfers.emplace_back(side, from, id, size);
  }
  for (Transfer& transfer : transfers) transfer.Offer();
  side.Meet();
  for (Transfer& transfer : transfers) transfer.Start();
  return transfers;
}

}  // namespace weft::conformance
