// Keeps a forked child away from what its parent made.
//
// The child has none of the library's threads, but has copies of its locks, in any state, and
// shares its sockets and worker processes. So it may neither use such an object nor destroy it.

#ifndef CORE_BASE_FORK_H_
#define CORE_BASE_FORK_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"

namespace weft::internal {

// Remembers the process that made it. Asking takes no lock and no system call. Thread-safe.
class Origin {
 public:
  Origin();

  // Whether this process is a fork of that one.
  bool is_inherited() const { return current_->load(std::memory_order_relaxed) != generation_; }

  // The error for using an inherited object, or OK.
  absl::Status Check() const { return is_inherited() ? Refusal() : absl::OkStatus(); }

 private:
  static absl::Status Refusal();

  const std::atomic<uint64_t>* current_;
  uint64_t generation_;
};

// False if no Origin can be inherited, as this process is no fork of one that made any.
bool IsFork();

// As std::make_shared, but a forked child that drops the last reference runs no destructor.
template <typename T, typename... Arguments>
std::shared_ptr<T> MakeForkSafe(Arguments&&... arguments) {
  struct Holder {
    explicit Holder(Arguments&&... given) : object(std::forward<Arguments>(given)...) {}
    ~Holder() {
      if (!origin.is_inherited()) object.~T();
    }
    const Origin origin;
    union {
      T object;
    };
  };
  auto holder = std::make_shared<Holder>(std::forward<Arguments>(arguments)...);
  T* const object = &holder->object;
  return {std::move(holder), object};
}

}  // namespace weft::internal

#endif  // CORE_BASE_FORK_H_
