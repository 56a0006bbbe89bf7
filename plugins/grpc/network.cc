#include "plugins/grpc/network.h"

#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/passive_listener.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <mutex>
#include <utility>

#include "core/transport/sdk/drain.h"
#include "plugins/grpc/call_stream.h"
#include "plugins/grpc/credentials.h"
#include "plugins/grpc/health_check.h"
#include "plugins/grpc/strangers.h"
#include "plugins/grpc/tls_probe.h"

namespace weft::plugin::rpc {
namespace {

using grpc_event_engine::experimental::EventEngine;

// By StreamKind. The version changes with the format of any message.
constexpr std::array<std::string_view, 3> kMethods = {
    "/weft.v1.Transport/Control", "/weft.v1.Transport/Link", "/weft.v1.Transport/Bulk"};
constexpr char kProofKey[] = "weft-secret-bin";

// For both ends.
constexpr std::pair<const char*, int> kArguments[] = {
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, 4 * kChunkSize},
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 * kChunkSize},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 * kChunkSize},
    {GRPC_ARG_MAX_CONCURRENT_STREAMS, 1},
    // No host compresses, and Strangers counts bytes as they come off the wire.
    {GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0},
    // A retry would keep lent bytes in order to send them again.
    {GRPC_ARG_ENABLE_RETRIES, 0},
    {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
    // The host's heartbeats decide when a peer is lost, by the user's timeout.
    {GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX},
    {"grpc.http2.ping_timeout_ms", INT_MAX},
    {"grpc.http2.settings_timeout", INT_MAX},
    {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
};

std::atomic<pid_t> engine_process = 0;

// Starts gRPC for good. Left to itself, it stops with its last object, on a thread of its own that
// races with the program's exit.
EventEngine& Engine() {
  static const auto* const kEngine = [] {
    engine_process = getpid();
    grpc_init();
    return new std::shared_ptr(grpc_event_engine::experimental::GetDefaultEventEngine());
  }();
  return **kEngine;
}

// Turns gRPC's "ipv6:%5B::1%5D:7070" into the form that TcpSocket::Accept gives.
std::string RemoteAddress(const std::string& uri) {
  const size_t colon = uri.rfind(':');
  if (!uri.starts_with("ipv6:%5B")) return uri.substr(uri.find(':') + 1);
  constexpr size_t kHostStart = std::string_view("ipv6:%5B").size();
  const size_t host_end = uri.find('%', kHostStart);  // At the scope or the closing bracket.
  return "[" + uri.substr(kHostStart, host_end - kHostStart) + "]" + uri.substr(colon);
}

class DialledStream final
    : public CallStream<grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  using CallStream::CallStream;

  // A channel that is destroyed over a live socket sends an error, which gRPC logs at the peer.
  ~DialledStream() override { Abort(); }

  // Takes `descriptor`.
  void Prepare(int descriptor, const TlsIdentity* tls, StreamKind kind, const std::string& proof) {
    grpc::ChannelArguments arguments;
    for (const auto& [name, value] : kArguments) arguments.SetInt(name, value);
    channel_ = ChannelOver(descriptor, tls, arguments);
    method_ = kMethods.at(static_cast<size_t>(kind));
    context_.AddMetadata(kProofKey, proof);
    // A channel calls itself failed until its TLS handshake has ended, and for ever if that fails.
    context_.set_wait_for_ready(tls != nullptr);
  }

  // So under TLS, only the socket can tell that the call will never begin.
  void OnSocketEnded() {
    if (!answered_) context_.TryCancel();
  }

  void Start(std::shared_ptr<Handler> handler) override {
    if (!Attach(handler, /*send_welcome=*/false)) return;
    grpc::GenericStubCallback(channel_).PrepareBidiStreamingCall(&context_, method_, {}, this);
    AddHold();  // Writes start outside reactions.
    BeginReading();
    StartCall();
  }

  void OnReadInitialMetadataDone(bool ok) override { answered_ = ok; }
  void OnDone(const grpc::Status&) override { CallIsOver(); }

 private:
  void EndCall() override {
    context_.TryCancel();
    RemoveHold();
  }

  std::shared_ptr<grpc::Channel> channel_;
  std::string method_;
  grpc::ClientContext context_;
  std::atomic<bool> answered_ = false;
};

class AcceptedStream final : public CallStream<grpc::ServerGenericBidiReactor> {
 public:
  using CallStream::BeginReading;
  using CallStream::CallStream;

  void Start(std::shared_ptr<Handler> handler) override {
    if (Attach(handler, /*send_welcome=*/true)) Flush();
  }

  void OnDone() override { CallIsOver(); }

 private:
  void EndCall() override { Finish(grpc::Status::CANCELLED); }
};

class GrpcNetwork final : public Network, grpc::CallbackGenericService {
 public:
  GrpcNetwork(std::shared_ptr<SocketLoop> loop, std::shared_ptr<const TlsIdentity> tls,
              Descriptor draining)
      : loop_(std::move(loop)), tls_(std::move(tls)), draining_(std::move(draining)) {}

  Status Listen(HostPort* address, std::function<void(Arrival)> on_arrival) override {
    if (Status status = tls_ ? tls_->CheckForListening() : Status(); !status.ok()) return status;
    std::shared_ptr<TcpSocket> listener;
    if (Status status = TcpSocket::Listen(address, &listener); !status.ok()) return status;
    on_arrival_ = std::move(on_arrival);
    Engine();
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kArguments) builder.AddChannelArgument(name, value);
    builder.experimental().AddPassiveListener(ListenerCredentials(tls_.get()), intake_);
    builder.RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return {Code::kInternal, "gRPC's server did not start"};
    loop_->AcceptAll(std::move(listener), std::bind_front(&GrpcNetwork::Admit, this));
    return {};
  }

  void Trust(const std::string& remote_address) override { strangers_.Admit(remote_address); }

  void Open(const HostPort& address, StreamKind kind, std::string proof,
            OpenCallback done) override {
    loop_->Connect(address, [this, kind, proof = std::move(proof), done = std::move(done)](
                                Status status, const std::shared_ptr<TcpSocket>& socket) mutable {
      if (!status.ok()) return done(std::move(status), nullptr);
      std::unique_lock lock(mutex_);
      std::shared_ptr<Drain> alive = alive_;
      lock.unlock();
      if (alive == nullptr) return;
      Engine();
      const int descriptor = socket->Duplicate();
      if (descriptor < 0) return done(SystemError(errno), nullptr);
      const auto stream = std::make_shared<DialledStream>(socket, *loop_, std::move(alive));
      stream->Prepare(descriptor, tls_.get(), kind, proof);
      if (tls_ != nullptr) {
        loop_->Watch(socket, POLLRDHUP, SocketLoop::Duration::max(),
                     [weak = std::weak_ptr(stream)](bool) {
                       if (const auto dialled = weak.lock()) dialled->OnSocketEnded();
                     });
      }
      done({}, stream);
    });
  }

  void Probe(const HostPort& address, Callback<std::string> done) override {
    ProbeTls(*loop_, address, tls_, std::move(done));
  }

  void After(SocketLoop::Duration delay, Callback<> callback) override {
    loop_->After(delay, std::move(callback));
  }

  void Shutdown() override {
    std::unique_lock lock(mutex_);
    std::shared_ptr<Drain> alive = std::move(alive_);
    strangers_.Close();
    lock.unlock();
    Drain::Await(std::move(alive));
    loop_->Stop();
    intake_.reset();
    if (server_ != nullptr) server_->Shutdown();
    server_.reset();
  }

 private:
  // Gives gRPC a connection, and keeps our handle on it for its call.
  void Admit(const std::shared_ptr<TcpSocket>& socket, const std::string& remote_address) {
    if (!strangers_.Add(remote_address, socket)) return;
    const int descriptor = socket->Duplicate();
    if (descriptor < 0 || !intake_->AcceptConnectedFd(descriptor).ok()) socket->Shutdown();
  }

  bool IsDraining() const {
    pollfd descriptor = {draining_.get(), POLLIN};
    return poll(&descriptor, 1, 0) > 0;
  }

  // The caller stays a stranger, and the host never hears of it. Watch is refused, as the protocol
  // allows: it would let a stranger keep a call for ever.
  grpc::ServerGenericBidiReactor* AnswerHealth(grpc::GenericCallbackServerContext* context,
                                               const std::string& remote_address) {
    if (context->method() != HealthCheck::kMethod || !strangers_.Renew(remote_address)) {
      return CallbackGenericService::CreateReactor(context);
    }
    return new HealthCheck(!IsDraining());
  }

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    const std::string remote_address = RemoteAddress(context->peer());
    if (context->method().starts_with(HealthCheck::kService)) {
      return AnswerHealth(context, remote_address);
    }
    std::unique_lock lock(mutex_);
    std::shared_ptr<TcpSocket> claimed = strangers_.Claim(remote_address);
    std::shared_ptr<Drain> alive = alive_;
    lock.unlock();
    // A second call on one connection, or one that came as we shut down.
    if (!claimed) return CallbackGenericService::CreateReactor(context);

    const auto stream =
        std::make_shared<AcceptedStream>(std::move(claimed), *loop_, std::move(alive));
    stream->BeginReading();
    const auto* method = std::ranges::find(kMethods, context->method());
    const auto proof = context->client_metadata().find(kProofKey);
    if (method == kMethods.end() || proof == context->client_metadata().end()) {
      stream->Close("it speaks another version of the protocol; run one release on every host");
    } else {
      on_arrival_({stream, static_cast<StreamKind>(method - kMethods.begin()),
                   std::string(proof->second.data(), proof->second.size()), remote_address});
    }
    return stream.get();
  }

  const std::shared_ptr<SocketLoop> loop_;
  const std::shared_ptr<const TlsIdentity> tls_;
  const Descriptor draining_;
  Strangers strangers_{*loop_, {}};
  std::function<void(Arrival)> on_arrival_;
  std::unique_ptr<grpc::experimental::PassiveListener> intake_;
  std::unique_ptr<grpc::Server> server_;

  std::mutex mutex_;
  std::shared_ptr<Drain> alive_ = std::make_shared<Drain>();  // Null from Shutdown onwards.
};

}  // namespace

Status Network::Create(std::shared_ptr<const TlsIdentity> tls, Descriptor draining,
                       std::unique_ptr<Network>* network) {
  // A forked child has none of gRPC's threads, and shares its epoll set, through which it would
  // hand the parent its own pointers.
  if (engine_process != 0 && engine_process != getpid()) {
    return {Code::kFailedPrecondition,
            "gRPC was started before the process forked, and only the parent may use it; start "
            "processes with exec, as `weft launch` and multiprocessing's \"spawn\" method do"};
  }
  std::shared_ptr<SocketLoop> loop;
  if (Status status = SocketLoop::Create(&loop); !status.ok()) return status;
  *network = std::make_unique<GrpcNetwork>(std::move(loop), std::move(tls), std::move(draining));
  return {};
}

void RunSoon(Callback<> work) {
  Engine().Run([work = std::move(work)]() mutable { work(); });
}

}  // namespace weft::plugin::rpc
