#ifndef CORE_TRAINING_AUTOGRAD_ONCE_MAP_H_
#define CORE_TRAINING_AUTOGRAD_ONCE_MAP_H_

#include <map>
#include <mutex>
#include <utility>

#include "absl/functional/function_ref.h"
#include "core/base/future.h"

namespace weft::internal {

// Values that are slow to make, each made by the first thread that asks for it, with no lock held.
// A failure, which may be that thread's Ctrl-C, is its own: the next one tries afresh. Thread-safe.
template <typename Key, typename Value>
class OnceMap {
 public:
  absl::StatusOr<Value> Get(const Key& key, absl::FunctionRef<absl::StatusOr<Value>()> make) {
    std::unique_lock lock(mutex_);
    for (auto entry = values_.find(key); entry != values_.end(); entry = values_.find(key)) {
      const Future<Value> value = entry->second;
      lock.unlock();
      absl::StatusOr<Value> made = value.Await();
      if (made.ok() || !value.is_ready() || value.Await().ok()) return made;
      lock.lock();
    }
    Promise<Value> promise;
    values_.emplace(key, promise.future());
    lock.unlock();
    absl::StatusOr<Value> value = make();
    if (!value.ok()) {
      lock.lock();
      values_.erase(key);
      lock.unlock();
    }
    promise.Set(value);
    return value;
  }

 private:
  std::mutex mutex_;
  std::map<Key, Future<Value>> values_;
};

}  // namespace weft::internal

#endif  // CORE_TRAINING_AUTOGRAD_ONCE_MAP_H_
