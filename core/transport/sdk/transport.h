// The C++ face of a transport plugin.
//
// It needs only the C++17 standard library, and nothing here crosses a shared object's boundary:
// the C ABI does that. A plugin implements Transport; the host sees any plugin as a Transport too.
//
// A tensor's trip:
//   1. The sender's host pins the bytes and calls TransportOptionsFromTensor.
//   2. It passes the options to the receiver's host, in an offer.
//   3. That host calls TensorFromTransportOptions, or Adopt, or neither if the step was aborted.
//   4. It tells the sender's host, which calls Release and unpins.
//
// Every method is thread-safe, returns without waiting for a peer, and throws nothing. Every `done`
// fires exactly once, on any thread (the caller's included), with no lock held, and only after the
// transport has let go of the memory. A `done` or an Environment call may re-enter the transport.

#ifndef CORE_TRANSPORT_SDK_TRANSPORT_H_
#define CORE_TRANSPORT_SDK_TRANSPORT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/transport/sdk/callback.h"
#include "core/transport/sdk/status.h"

namespace weft::plugin {

// One connection to another host, as this host numbers them. Never 0, and never reused.
using PeerId = uint64_t;
// Chosen by the sender, and unique among its transfers. The two directions may use the same ids.
using TransferId = uint64_t;
// Opaque bytes that tell a transport's twin how to reach it.
using Endpoint = std::string;
// Opaque bytes that tell a transport's twin how to fetch one tensor. A peer may forge them.
using TransportOptions = std::string_view;

using StatusCallback = Callback<Status>;
using OptionsCallback = Callback<Status, TransportOptions>;

enum class MemoryKind : uint32_t { kHost = 0, kGpu = 1 };

struct TensorView {
  void* data = nullptr;  // Any alignment. A source is only read.
  uint64_t size = 0;     // In bytes.
  MemoryKind kind = MemoryKind::kHost;
  int32_t device = 0;
  uint64_t arena = 0;           // As ExportAllocator::Allocate numbered it, or 0.
  void* ready_event = nullptr;  // Device memory may be touched once this has fired. Null: now.
};

// What the two hosts settled before they connect their transports.
struct PeerInfo {
  PeerId id = 0;
  std::string_view endpoint;  // The twin's endpoint().
  std::string_view secret;    // Random bytes, known only to this pair, that identify it.
  // The address that this host dialled to reach the peer. Empty if the peer dialled us, in which
  // case it may have no listener.
  std::string_view dialled_address;
};

// The most bytes in one link, control or twin message.
inline constexpr size_t kMaxMessageSize = 64 * 1024;

struct DeviceInfo {
  int32_t device = 0;       // As TensorView and the GPU's own runtime number it.
  int32_t numa_node = -1;   // -1: unknown.
  std::string pci_address;  // As sysfs spells it, "0000:3b:00.0". Empty: unknown.
};

// The host's GPUs, so that a transport can move their memory without linking their runtime.
//
// The host must never touch a view of kind kGpu, and a network card ignores the GPU's streams. So
// wait for WhenReady before you publish a source's address or write to a destination.
class Devices {
 public:
  virtual ~Devices() = default;

  // Not empty, and always the same.
  virtual std::vector<DeviceInfo> List() = 0;

  // Fires once the view's `ready_event` has. It may fire on the GPU's polling thread: be quick.
  virtual void WhenReady(const TensorView& view, StatusCallback done) = 0;

  // Copies between views of one size, of which at least one is on a GPU, once both are ready. Pass
  // part of a view by changing `data` and `size`. Copies may end in any order.
  virtual void Copy(const TensorView& to, const TensorView& from, StatusCallback done) = 0;

  // kHost: pinned memory on the GPU's NUMA node, for staging. kGpu: scratch memory, which has a
  // `ready_event` of its own. Both are scarce: the view's data is null if there is not enough.
  virtual TensorView Allocate(int32_t device, MemoryKind kind, uint64_t size) = 0;
  virtual void Free(void* data) = 0;

  // The page-aligned allocation that holds a view of GPU memory, or a view with null data. Its
  // `arena` is never reused, so key a registration by that; see Transport::OnArenaDestroyed.
  virtual TensorView FindArena(const TensorView& view) = 0;

  // A new dma-buf descriptor for all of an arena, which the caller closes, or -1.
  virtual int ExportDmaBuf(const TensorView& arena) = 0;

  // Makes what a card has written visible to the GPU's later work. Call it before `done`.
  virtual Status FlushWrites(int32_t device) = 0;
};

// What the host offers a transport. Thread-safe, and alive until the transport is destroyed.
// Message bytes are valid only during the call.
class Environment {
 public:
  enum class Severity : uint32_t { kDebug, kInfo, kWarning, kError };

  virtual ~Environment() = default;

  // The user's value for one of this transport's settings. Ask for each while the transport is
  // being created: the host refuses those that were not asked for, as misspelt.
  virtual std::optional<std::string> Setting(std::string_view name) = 0;
  virtual void Log(Severity severity, std::string_view message) = 0;

  // Runs `work` on a thread that may take its time: for a large copy, but not for a wait on a peer.
  virtual void Defer(Callback<> work) = 0;

  // Sends `message` to the twin's OnTwinMessage, reliably and in order, from Connect onwards.
  virtual void SendToTwin(PeerId peer, std::string_view message) = 0;

  // Says that a connection broke. The host follows with Disconnect.
  virtual void ReportFailure(PeerId peer, const Status& cause) = 0;

  // For a Link: a message arrived. Deliver one peer's messages one at a time, in order.
  virtual void OnLinkMessage(PeerId peer, std::string_view message) = 0;

  // For a Bootstrap: a peer dialled us. Returns its id, or 0 to refuse it.
  virtual PeerId OnAccept(std::string_view remote_address) = 0;
  // For a Bootstrap: a control message arrived. Deliver them as a Link does.
  virtual void OnControlMessage(PeerId peer, std::string_view message) = 0;

  // Null if the host has no GPU. It lives as long as the Environment.
  virtual Devices* devices() { return nullptr; }
};

// Optional: the first contact between hosts, and a channel for their handshake and heartbeats that
// never queues behind the link or tensors. When it breaks, call ReportFailure.
class Bootstrap {
 public:
  virtual ~Bootstrap() = default;
  // Called at most once. Sets `bound` to the address, with the port that was picked for port 0.
  virtual Status Listen(std::string_view address, std::string* bound) = 0;
  // Keeps trying until the timeout, since the peer may be starting.
  virtual void Dial(PeerId peer, std::string_view address, int64_t timeout_ms,
                    StatusCallback done) = 0;
  virtual void SendControl(PeerId peer, std::string_view message) = 0;
  // Closes the channel, or gives up the dial. What was sent before still arrives if it can.
  virtual void HangUp(PeerId peer) = 0;
};

// Optional: reliable, ordered small messages to a connected peer, which never queue behind tensors.
class Link {
 public:
  virtual ~Link() = default;
  // Copies `message`. If the wire is full it queues; the host's credits bound that queue. A message
  // may reach the peer's Environment before the peer's own Connect has finished.
  virtual void SendMessage(PeerId peer, std::string_view message) = 0;
};

// Optional: memory that this transport exports with no copy.
class ExportAllocator {
 public:
  virtual ~ExportAllocator() = default;
  // At least `size` bytes, 64-byte aligned, or a view with null data: the host then uses its own.
  virtual TensorView Allocate(uint64_t size) = 0;
  // A block that was pinned when its peer was disconnected must never be handed out again.
  virtual void Free(void* data) = 0;
  // Gives cached memory back to the system.
  virtual void Trim() = 0;
};

// Optional: a read-only view of the sender's own bytes, in place of a transfer.
class Adoption {
 public:
  virtual ~Adoption() = default;
  // Null if these options cannot be adopted; the host then calls TensorFromTransportOptions. The
  // view stays readable until EndAdoption, even after Disconnect.
  virtual const void* Adopt(PeerId peer, TransferId id, uint64_t size,
                            TransportOptions options) = 0;
  virtual void EndAdoption(PeerId peer, TransferId id) = 0;
};

// Optional: the host's threads drive the transport, which then needs none of its own. The host
// makes one of these calls at a time.
class Polling {
 public:
  virtual ~Polling() = default;
  // Does the quick work that is ready, and returns whether there was any. It cancels an Arm.
  virtual bool Progress() = 0;
  // Asks that descriptor() become readable when there is work. False if there is some already.
  virtual bool Arm() = 0;
  // The same for the transport's whole life.
  virtual int descriptor() = 0;
};

// One set of hosts whose GPUs work together, as this host numbers them. Never 0, and never reused.
using TeamId = uint64_t;

struct TeamInfo {
  TeamId id = 0;
  int32_t rank = 0;
  int32_t device = 0;
  std::vector<PeerId> peers;  // By rank, and all connected. Our own entry is 0.
};

// What every rank of a team does at once, on GPU memory. The hosts have checked that they agree.
struct Collective {
  enum class Kind : uint32_t {
    kBroadcast,      // Only the root has an input.
    kAllReduce,      //
    kReduce,         // Only the root has an output.
    kAllGather,      // The output holds each rank's input, in order.
    kReduceScatter,  // The input holds each rank's share, in order.
    kAllToAll,       // Both hold a share for each rank, in order.
  };
  enum class Reduction : uint32_t { kSum, kMean, kMin, kMax, kProduct };

  uint64_t id = 0;  // The same on every rank, and unique in the team.
  Kind kind = Kind::kBroadcast;
  Reduction reduction = Reduction::kSum;
  int32_t element_type = 0;  // As ONNX's TensorProto.DataType.
  int32_t root = 0;
  TensorView input;
  TensorView output;  // Apart from the input, or the very same bytes.
};

// Optional: the transport connects GPUs as a team, and runs collectives on them. It then moves GPU
// memory only to the GPU of a peer with which it has joined a team. A peer is in at most one, and
// a GPU may refuse a second.
class Collectives {
 public:
  virtual ~Collectives() = default;

  // Every rank calls this, in any order. It succeeds on all of them or on none, and only after real
  // bytes have crossed. Leave, or a member's Disconnect, ends it; the host leaves after a failure.
  virtual void Join(const TeamInfo& team, StatusCallback done) = 0;

  // Whether Run takes this kind, reduction and element type. Every rank must answer alike.
  virtual bool Supports(const Collective& collective) = 0;

  // Ranks may start their collectives and transfers in different orders. `done` fires when this
  // rank's GPU has finished.
  virtual void Run(TeamId team, const Collective& collective, StatusCallback done) = 0;

  // Gives up a collective that this rank has started and that another may never start. Unless it is
  // under way, it fails here, and on each rank that starts it.
  virtual void Cancel(TeamId team, uint64_t id) = 0;

  // Fails what is in flight. After `done`, nothing of the team's touches our memory.
  virtual void Leave(TeamId team, StatusCallback done) = 0;
};

// Before it destroys a transport, the host leaves its teams, disconnects its peers, hangs up, frees
// its blocks, ends its adoptions and runs the work that it deferred. The destructor must call
// nothing of the Environment's but Devices::Free.
class Transport {
 public:
  virtual ~Transport() = default;

  // Asked for after Bootstrap::Listen, if this host listens at all.
  virtual Endpoint endpoint() const = 0;
  virtual bool Moves(MemoryKind kind) const { return kind == MemoryKind::kHost; }

  // Both hosts call this, in either order. It succeeds only after real bytes have crossed. It need
  // not time out: Disconnect ends it. The host calls Disconnect after a failure too.
  virtual void Connect(const PeerInfo& peer, StatusCallback done) = 0;

  // Sender: describes `source` so that `peer` can fetch it. It stays pinned until Release.
  virtual void TransportOptionsFromTensor(PeerId peer, TransferId id, TensorView source,
                                          OptionsCallback done) = 0;

  // Receiver: starts filling `destination` and returns at once. Transfers start in any order, at
  // most once each, and any number may be in flight. `options` is valid only during the call.
  virtual void TensorFromTransportOptions(PeerId peer, TransferId id, TensorView destination,
                                          TransportOptions options, StatusCallback done) = 0;

  // Sender: the peer has finished with the source, or never started. The host unpins it when `done`
  // fires, so fire it once nothing of ours can read the source, even if the peer lied.
  virtual void Release(PeerId peer, TransferId id, StatusCallback done) = 0;

  // Fails what is in flight and releases every source. After `done`, no transfer with `peer`
  // touches our memory, and nothing more is delivered for it. Later calls that name it fail.
  virtual void Disconnect(PeerId peer, StatusCallback done) = 0;

  virtual void OnTwinMessage(PeerId /*peer*/, std::string_view /*message*/) {}

  // An arena of GPU memory, which no transfer is using, is about to be freed. Undo its registration
  // before returning, and call nothing of the Environment's.
  virtual void OnArenaDestroyed(int32_t /*device*/, uint64_t /*arena*/) {}

  // Capabilities: null, or an object that lives as long as the transport.
  virtual Bootstrap* bootstrap() { return nullptr; }
  virtual Link* link() { return nullptr; }
  virtual ExportAllocator* allocator() { return nullptr; }
  virtual Adoption* adoption() { return nullptr; }
  virtual Polling* polling() { return nullptr; }
  virtual Collectives* collectives() { return nullptr; }
};

}  // namespace weft::plugin

#endif  // CORE_TRANSPORT_SDK_TRANSPORT_H_
