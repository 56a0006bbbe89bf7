// What the transport needs of gRPC, without its headers.

#ifndef PLUGINS_GRPC_STREAM_H_
#define PLUGINS_GRPC_STREAM_H_

#include <bit>
#include <cstddef>
#include <memory>
#include <string>

#include "core/transport/sdk/status.h"

namespace weft::plugin::rpc {

static_assert(std::endian::native == std::endian::little, "integers cross the wire as they are");

// A message is filled to about this size: enough to hide gRPC's cost for each, while the receiver
// still finds it in the cache when it copies it out.
inline constexpr size_t kChunkSize = 512 * 1024;

// A message that arrived, to be read from front to back.
class Incoming {
 public:
  virtual size_t remaining() const = 0;
  // False, with nothing read, if fewer than `size` bytes remain.
  virtual bool Read(void* destination, size_t size) = 0;

 protected:
  ~Incoming() = default;
};

// A message that is being put together.
class Outgoing {
 public:
  virtual size_t size() const = 0;
  virtual void Append(const void* data, size_t size) = 0;
  // Appends without a copy. gRPC calls give_back(context) once it can no longer read the bytes, on
  // any thread and perhaps under its own locks.
  virtual void Lend(const void* data, size_t size, void (*give_back)(void*), void* context) = 0;

 protected:
  ~Outgoing() = default;
};

// One long-lived call, in both directions, alone on its TCP connection. Thread-safe.
class Stream {
 public:
  // Produce is called by one thread at a time. So, but alongside it, are the others.
  class Handler {
   public:
    // For the side that dialled: the other has started the stream too. Messages follow.
    virtual void OnWelcome() = 0;
    // An error aborts the stream.
    virtual Status OnMessage(Incoming& message) = 0;
    // Adds what there is to send, or nothing. It is asked again after each write and each Flush.
    virtual void Produce(Outgoing& message) = 0;
    // The stream broke or the peer closed it. The code is kPermissionDenied if the peer refused it.
    virtual void OnClosed(const Status& cause) = 0;

   protected:
    ~Handler() = default;
  };

  virtual ~Stream() = default;

  // Holds `handler` until the stream ends.
  virtual void Start(std::shared_ptr<Handler> handler) = 0;
  virtual void Flush() = 0;
  // Sends what the handler has left, and gives the peer a moment to take it. Without a Start, it
  // refuses the stream. `reason` is for the peer's error.
  virtual void Close(std::string reason) = 0;
  // Lets go of the handler and breaks the connection, which makes gRPC give back all that it was
  // lent, even if the peer has stopped reading.
  virtual void Abort() = 0;
  virtual bool broken() const = 0;
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_STREAM_H_
