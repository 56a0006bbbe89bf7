// A small, complete transport, to copy: it moves host memory between processes of one machine.
// docs/writing-a-transport.md walks through it.
//
// This file is the plugin's face to the host. connection.cc is its wire.

#include <sys/epoll.h>
#include <unistd.h>

#include <charconv>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "core/transport/sdk/drain.h"
#include "core/transport/sdk/export.h"
#include "examples/transport/connection.h"

namespace example {
namespace {

using sdk::Code;
using sdk::PeerId;
using sdk::Status;
using sdk::StatusCallback;
using sdk::TensorView;
using sdk::TransferId;

std::string UniqueName() {
  std::random_device random;
  std::string name = "weft-example-";
  for (int i = 0; i < 4; ++i) name += std::to_string(random()) + "-";
  return name;
}

// It has one optional capability, Polling, so the host's threads drive it and it needs none of its
// own. It has no Link, so the host's offers and releases travel by another transport.
class ExampleTransport final : public sdk::Transport, sdk::Polling {
 public:
  explicit ExampleTransport(const Connection::Context& context) : context_(context) {}
  // The host has disconnected every peer by now.
  ~ExampleTransport() override { close(context_.epoll); }

  // The host gives this to each twin. The names of our sockets start with it.
  sdk::Endpoint endpoint() const override { return endpoint_; }

  void Connect(const sdk::PeerInfo& peer, StatusCallback done) override {
    const auto drain = std::make_shared<sdk::Drain>();
    const auto connection = std::make_shared<Connection>(context_, peer, drain);
    if (!peers_.Add(peer.id, connection, drain)) {
      return done({Code::kInvalidArgument, "the peer is connected already"});
    }
    // The host carries twin messages, so they can say what the endpoint could not know.
    const std::string suffix = std::to_string(peer.id);
    if (connection->Open(endpoint_ + suffix, std::move(done))) {
      context_.environment.SendToTwin(peer.id, suffix);
    }
  }

  // The host holds these back until our own Connect has been called.
  void OnTwinMessage(PeerId peer, std::string_view message) override {
    if (const auto connection = peers_.Find(peer)) connection->Greet(message);
  }

  // The options are whatever the twin needs to fetch the tensor. With RDMA, they would be an
  // address and a key. Here the twin asks by id, so the size is enough.
  void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                  sdk::OptionsCallback done) override {
    const auto connection = peers_.Find(peer);
    if (connection == nullptr || !connection->Offer(id, source)) {
      return done(sdk::NotConnected(peer), {});
    }
    done({}, std::to_string(source.size));
  }

  void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                  sdk::TransportOptions options, StatusCallback done) override {
    const auto connection = peers_.Find(peer);
    if (connection == nullptr) return done(sdk::NotConnected(peer));
    if (options != std::to_string(destination.size)) {
      return done({Code::kInvalidArgument, "the options describe a tensor of another size"});
    }
    connection->Fetch(id, destination, std::move(done));
  }

  void Release(PeerId peer, TransferId id, StatusCallback done) override {
    const auto connection = peers_.Find(peer);
    // A Disconnect on another thread may not have stopped reading the source yet.
    if (connection == nullptr) return peers_.FailWhenDrained(peer, std::move(done));
    connection->Withdraw(id);
    done({});
  }

  // This calls Connection::Close, and then `done` once the drain has gone.
  void Disconnect(PeerId peer, StatusCallback done) override {
    peers_.Disconnect(peer, std::move(done));
  }

  Polling* polling() override { return this; }

 private:
  // It does little at a time, since the caller has other transports to drive.
  bool Progress() override {
    epoll_event events[16];
    const int count = epoll_wait(context_.epoll, events, 16, 0);
    for (int i = 0; i < count; ++i) {
      if (const auto connection = peers_.Find(events[i].data.u64)) connection->Pump();
    }
    return count > 0;
  }
  // An epoll descriptor is readable for as long as there is work, so there is nothing to arm.
  bool Arm() override { return true; }
  int descriptor() override { return context_.epoll; }

  const Connection::Context context_;
  const std::string endpoint_ = UniqueName();
  sdk::PeerTable<Connection> peers_;
};

// An error means "unavailable here, because", and `weft plugins` shows it.
Status Create(sdk::Environment& environment, std::unique_ptr<sdk::Transport>* transport) {
  // Users give it as `--setting example.chunk_bytes=N`, or as WEFT_EXAMPLE_CHUNK_BYTES.
  uint64_t chunk_bytes = kMaxChunkBytes;
  if (const auto text = environment.Setting("chunk_bytes")) {
    const char* end = text->data() + text->size();
    const auto [stop, error] = std::from_chars(text->data(), end, chunk_bytes);
    if (error != std::errc() || stop != end || chunk_bytes == 0 || chunk_bytes > kMaxChunkBytes) {
      return {Code::kInvalidArgument,
              "example.chunk_bytes must be a number from 1 to " + std::to_string(kMaxChunkBytes)};
    }
  }
  const int epoll = epoll_create1(EPOLL_CLOEXEC);
  if (epoll < 0) return {Code::kResourceExhausted, "cannot make an epoll descriptor"};
  *transport =
      std::make_unique<ExampleTransport>(Connection::Context{environment, epoll, chunk_bytes});
  return {};
}

}  // namespace
}  // namespace example

// A pair uses the highest priority that connects. This is below grpc's, so it must be asked for.
WEFT_EXPORT_TRANSPORT("example", 5, example::Create);
