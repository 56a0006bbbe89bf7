// Descriptors, errors and byte views, for the built-in transports.

#ifndef PLUGINS_SUPPORT_SYSTEM_H_
#define PLUGINS_SUPPORT_SYSTEM_H_

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "core/transport/sdk/status.h"

namespace weft::plugin {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr size_t kCacheLine = 64;

constexpr uint64_t RoundUp(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

// The bytes of a struct that goes to the peer. Having no padding, it gives nothing else away.
template <typename T>
std::string_view BytesOf(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

// The reverse of BytesOf. False if the size is wrong.
template <typename T>
bool FromBytes(std::string_view bytes, T* value) {
  if (bytes.size() != sizeof(T)) return false;
  std::memcpy(value, bytes.data(), sizeof(T));
  return true;
}

// "cannot `action`: " and what errno says.
Status SystemError(std::string_view action);

// The error for something that no correct twin would have written.
Status ProtocolError(std::string_view what);

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  bool is_open() const { return fd_ >= 0; }

 private:
  int fd_;
};

// Gathers a transport's descriptors behind the one that its host sleeps on. Thread-safe.
class Poller {
 public:
  enum class Trigger {
    kLevel,     // While it can be read.
    kEdge,      // When it gets more to read.
    kWritable,  // While it can be read or written.
  };

  Status Open();
  int descriptor() const { return epoll_.get(); }

  // Has Ready report `tag`, which is not 0, for `fd`. It replaces an earlier watch.
  Status Watch(int fd, uint64_t tag, Trigger trigger = Trigger::kLevel);
  void Forget(int fd);

  // Makes descriptor() readable until the next Ready, which reports tag 0.
  void Kick();

  // Fills the start of `tags`, and returns that part. It does not wait.
  std::span<const uint64_t> Ready(std::span<uint64_t> tags);

 private:
  Descriptor epoll_;
  Descriptor kick_;
};

}  // namespace weft::plugin

#endif  // PLUGINS_SUPPORT_SYSTEM_H_
