// What a transport reads from its twin. The first byte of an input says which of these it is:
//
//   - A tensor's options, for shm, tcp or grpc. Two real instances, connected in this process, move
//     a tensor, and the input is the damage done to the options on their way.
//   - For those that need hardware, and for endpoints, a text for the parser alone.

#include <array>
#include <cstring>

#include "absl/log/check.h"
#include "core/transport/conformance/test_host.h"
#include "plugins/gdr/twin.h"
#include "plugins/nccl/protocol.h"
#include "plugins/shm/address.h"
#include "tools/fuzz/fuzzer.h"

namespace weft::plugin {
namespace {

using conformance::Block;
using conformance::TestHost;

constexpr std::array kConnected = {"shm", "tcp", "grpc"};
enum Kind : char { kGdrOptions = kConnected.size(), kGdrEndpoint, kShmEndpoint, kNccl, kKinds };

constexpr PeerId kPeer = 1;
constexpr uint64_t kSize = 100;

class Pair {
 public:
  explicit Pair(std::string_view name)
      : sender_(TestHost::Create(*TransportRegistry::Default(), name).value()),
        receiver_(TestHost::Create(*TransportRegistry::Default(), name).value()) {
    const bool listens = sender_->transport().bootstrap() != nullptr;
    const std::string loopback = "127.0.0.1:0";  // tcp takes only the host from it.
    const std::string address = listens ? sender_->Listen(loopback).value() : loopback;
    const std::string secret(32, 's');
    const conformance::Outcome first = sender_->Connect(kPeer, *receiver_, kPeer, secret);
    CHECK_OK(receiver_->Connect(kPeer, *sender_, kPeer, secret, address).Wait());
    CHECK_OK(first.Wait());
  }

  // `damage` is XORed over the true options, and sets their length unless it is empty.
  bool Transfer(bool from_arena, std::string_view damage) {
    ExportAllocator* const arena = from_arena ? sender_->transport().allocator() : nullptr;
    TensorView source = arena != nullptr ? arena->Allocate(kSize) : source_.view();
    source.size = kSize;  // An arena's block may be larger.
    conformance::Fill(source, ++id_);
    const std::string intact = sender_->Offer(kPeer, id_, source).options();
    std::string options = intact;
    if (!damage.empty()) options.resize(damage.size());
    for (size_t i = 0; i < damage.size(); ++i) options[i] ^= damage[i];

    const Block destination(kSize);
    if (Adoption* const adoption = receiver_->transport().adoption()) {
      if (const void* view = adoption->Adopt(kPeer, id_, kSize, options)) {
        std::memcpy(destination.view().data, view, kSize);  // All of it must be mapped.
        adoption->EndAdoption(kPeer, id_);
      }
    }
    const absl::Status status = receiver_->Fetch(kPeer, id_, destination.view(), options).Wait();
    CHECK(destination.GuardsIntact());
    CHECK(options != intact || (status.ok() && conformance::Holds(destination.view(), id_)))
        << status;
    CHECK_OK(sender_->Release(kPeer, id_).Wait());
    if (arena != nullptr) arena->Free(source.data);
    return status.ok();
  }

 private:
  const Block source_{kSize};
  const std::unique_ptr<TestHost> sender_;
  const std::unique_ptr<TestHost> receiver_;
  TransferId id_ = 0;
};

bool ParsesGdrOptions(std::string_view text) {
  gdr::Offered offered;
  if (!gdr::Offered::Parse(text, kSize, &offered).ok()) return false;
  CHECK(offered.source.size == kSize && offered.source.address <= UINT64_MAX - kSize);
  return true;
}

bool ParsesGdrEndpoint(std::string_view text) {
  gdr::Twin twin;
  if (!gdr::Twin::Parse(text, &twin).ok()) return false;
  CHECK(gdr::Twin::Parse(twin.Serialize(), &twin).ok());
  return true;
}

bool ParsesShmEndpoint(std::string_view text) {
  const std::optional<shm::Address> address = shm::Address::Parse(text);
  CHECK(!address || shm::Address::Parse(address->ToEndpoint()));
  return address.has_value();
}

bool ParsesNcclMessage(std::string_view text) {
  const std::optional<nccl::Envelope> envelope = nccl::Decode(text);
  CHECK(!envelope || nccl::Decode(nccl::Encode(*envelope)));
  return envelope.has_value();
}

class TransportFuzzer final : public fuzz::Fuzzer {
 public:
  TransportFuzzer() {
    for (const char* name : kConnected) pairs_.push_back(std::make_unique<Pair>(name));
  }

  std::vector<std::string> Seeds() override {
    std::vector<std::string> seeds;
    for (char kind = 0; kind < kGdrOptions; ++kind) {
      const std::string no_damage(kind == 0 ? 32 : 16, '\0');
      for (const char from_arena : {0, 1})
        seeds.push_back(std::string{kind, from_arena} + no_damage);
    }
    const auto add = [&](char kind, const std::string& text) { seeds.push_back(kind + text); };
    gdr::protocol::Options options;
    gdr::Pack({4096, kSize, 7}, options.mutable_source());
    options.set_lease_slot(3);
    add(kGdrOptions, options.SerializeAsString());
    add(kGdrEndpoint, gdr::Twin{.instance = 5,
                                .listeners = {{std::string(4, '\1'), 7, false}},
                                .queue_depth = 256,
                                .max_message_bytes = 1 << 30,
                                .max_reads_served = 16,
                                .leases = {4096, 64, 7}}
                          .Serialize());
    add(kShmEndpoint, shm::Address{1, "boot", 2, 3, 4}.ToEndpoint());
    add(kNccl, nccl::Encode({1, nccl::TransferOrder{}}));
    add(kNccl, nccl::Encode({1, nccl::End{{Code::kAborted, "it left"}}}));
    return seeds;
  }

  bool Run(std::string_view input) override {
    fuzz::Choices choices(input);
    switch (const int kind = choices.Below(kKinds)) {
      case kGdrOptions:
        return ParsesGdrOptions(choices.rest());
      case kGdrEndpoint:
        return ParsesGdrEndpoint(choices.rest());
      case kShmEndpoint:
        return ParsesShmEndpoint(choices.rest());
      case kNccl:
        return ParsesNcclMessage(choices.rest());
      default:
        const bool from_arena = choices.Below(2) == 1;
        return pairs_[kind]->Transfer(from_arena, choices.rest());
    }
  }

 private:
  std::vector<std::unique_ptr<Pair>> pairs_;
};

[[maybe_unused]] const bool kIsRegistered = fuzz::Register<TransportFuzzer>("transport");

}  // namespace
}  // namespace weft::plugin
