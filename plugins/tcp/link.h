// The two directions of a pair's link.

#ifndef PLUGINS_TCP_LINK_H_
#define PLUGINS_TCP_LINK_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "plugins/tcp/protocol.h"
#include "plugins/tcp/wire.h"

namespace weft::plugin::tcp {

// Sends each frame at once if it can. Those that come while another thread is writing, while the
// socket is full, or between Cork and Uncork, leave together in one write. Thread-safe.
class LinkWriter {
 public:
  explicit LinkWriter(Wire& wire) : wire_(wire) {}

  Status Post(FrameHeader::Kind kind, std::string_view payload);

  void Cork();
  // Also for when the socket may have room again.
  Status Uncork();

 private:
  Status Flush(std::unique_lock<std::mutex> lock);

  Wire& wire_;

  std::mutex mutex_;
  std::string queued_;
  bool corked_ = false;
  bool full_ = false;
  bool writing_ = false;

  // For the thread that is writing.
  std::string batch_;
  size_t written_ = 0;
};

// For one thread at a time.
class LinkReader {
 public:
  struct Frame {
    FrameHeader::Kind kind;
    std::string_view payload;  // Valid until the next Fill.
  };

  explicit LinkReader(Wire& wire);

  // Reads once. Sets `got_any` to whether there was anything.
  Status Fill(bool* got_any);
  // Leaves `frame` empty if no whole one is left. Take them all before the next Fill.
  Status Next(std::optional<Frame>* frame);

 private:
  Wire& wire_;
  const std::unique_ptr<char[]> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace weft::plugin::tcp

#endif  // PLUGINS_TCP_LINK_H_
