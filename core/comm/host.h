#ifndef CORE_COMM_HOST_H_
#define CORE_COMM_HOST_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/base/future.h"
#include "core/comm/group.h"

namespace weft {
class TransportRegistry;
}  // namespace weft

namespace weft::comm {

// Makes a member's handler, before any of the Group's messages. It must be quick. The Group holds
// the handler until it ends, so the handler may hold the Group.
using HandlerFactory = std::function<std::shared_ptr<GroupHandler>(std::shared_ptr<Group>)>;

struct HostOptions {
  // Null is TransportRegistry::Default(): the in-process transport and the plugins that are found.
  std::shared_ptr<TransportRegistry> registry;
  // The transport that listens and dials. With "inproc", only Hosts of one registry can meet, and
  // no other transport for host memory is used unless a Group names it.
  std::string bootstrap = "grpc";
  // "HOST:PORT", where port 0 picks one. "inproc" takes any text. Empty: this Host only dials.
  std::string listen;
  // Transports' settings, as "shm.ring_bytes". The variable WEFT_SHM_RING_BYTES is the fallback.
  std::map<std::string, std::string> settings;
  // This Host's GPU, if it has one.
  std::shared_ptr<Device> device;
  // See Poller::Options. Spinning is right only with a core to spare.
  bool spin = false;
  absl::Duration patience = absl::ZeroDuration();
  // Called when another Host forms a Group with this one. Unset: such Groups are refused.
  HandlerFactory on_invited;
  // A caller that has not said who it is after this long is dropped.
  absl::Duration greeting_timeout = absl::Seconds(10);
  // Whoever calls this Host, or is called by it, must hold the same token; see Gate. Empty: none.
  std::string token;
  // How many callers may be saying who they are at once; see Lobby. All of a public Group's ranks
  // call rank 0.
  size_t max_strangers = 1024;
  // The most Groups that it may be in at once.
  size_t max_groups = 4096;
};

struct GroupOptions {
  // Member i listens at addresses[i] and is "worker i". The Host that forms the Group is the last
  // member, "the client"; it needs no listener.
  std::vector<std::string> addresses;
  // The transports that pairs may use, in order of preference. Empty: all, best first, less
  // those that would undo a member's TLS.
  std::vector<std::string> transports;
  // Offers that one member may have outstanding with another.
  int window = 256;
  // Tensors of at most this many bytes ride inside their offers.
  size_t inline_bytes = 1024;
  absl::Duration connect_timeout = absl::Seconds(10);
  // A member that sends no heartbeat for this long is lost.
  absl::Duration peer_timeout = absl::Seconds(5);
  // What errors call each member, the last one included. Empty: as above.
  std::vector<std::string> names;
  // Allows Group::Leave, and a Group of one. As no member can be counted on to stay and pass on
  // news, every pair connects at once.
  bool may_leave = false;
};

// One participant's place in the network: its listener, transport instances, connections and
// heartbeats. It serves any number of Groups, and the end of one leaves the others as they were.
//
// Thread-safe. The destructor ends every Group, and returns once no callback is running or will
// run. It must not be called from a callback. Tensors may outlive the Host.
class Host {
 public:
  static absl::StatusOr<std::unique_ptr<Host>> Create(HostOptions options);
  virtual ~Host() = default;

  // Where it listens, or empty.
  virtual const std::string& address() const = 0;

  // Ready when every member has joined and is connected to this one. Fails, naming the member, if
  // one has not by the connect timeout.
  virtual Future<std::shared_ptr<Group>> FormGroup(GroupOptions options,
                                                   HandlerFactory handler) = 0;

  // Lets a thread that is about to sleep drive the transports first, which spares a hand-off
  // between threads. It expires with the Host.
  virtual std::weak_ptr<internal::Driver> driver() = 0;
};

}  // namespace weft::comm

#endif  // CORE_COMM_HOST_H_
