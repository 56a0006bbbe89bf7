#ifndef CORE_SESSION_CLIENT_REMOTE_VALUE_H_
#define CORE_SESSION_CLIENT_REMOTE_VALUE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "core/session/client/cluster_state.h"

namespace weft::internal {

// The status of an operation, without its replies.
Future<> StatusOf(const Future<Replies>& result, const Epoch& epoch);

// What the copies of a Buffer share. Destroying it frees the buffer on its worker.
class RemoteValue {
 public:
  struct Producer {
    std::shared_ptr<ClusterState> cluster;
    std::shared_ptr<Epoch> epoch;
    Future<Replies> result;  // Of the operation that fills the buffer.
    Future<> status;
  };

  // The request that makes buffer `name` must have been sent. A worker that drains waits until a
  // result has been fetched or dropped, unlike a copy of what exists elsewhere.
  RemoteValue(Producer producer, int worker, uint64_t name, bool is_result = false)
      : producer_(std::move(producer)),
        worker_(worker),
        name_(name),
        unfetched_(is_result ? producer_.epoch.get() : nullptr) {}
  ~RemoteValue();
  RemoteValue(const RemoteValue&) = delete;
  RemoteValue& operator=(const RemoteValue&) = delete;

  const Producer& producer() const { return producer_; }
  int worker() const { return worker_; }
  uint64_t name() const { return name_; }

  // Has the worker send the value to member `rank`, under `key`, as part of `operation`.
  void Forward(Epoch::Operation& operation, int rank, uint64_t key) const;

  // Copies the value to this process, within the timeout and cancellation of `options`.
  Future<Tensor> Fetch(Epoch::Options options) const;

  // Has the worker make a new value. It sets the names in `request`.
  absl::StatusOr<std::shared_ptr<RemoteValue>> Slice(protocol::Slice request) const;

  // A copy on another worker. It is made on first use, and lasts as long as this value.
  absl::StatusOr<std::shared_ptr<RemoteValue>> CopyOn(int worker, bool to_device) const;

 private:
  // Begins an operation that reads this value, and so fails if its producer does.
  absl::StatusOr<Epoch::Operation> BeginReading(const Epoch::Options& options) const;
  // Seals an operation, and stands for the buffer that it fills.
  std::shared_ptr<RemoteValue> ResultOf(Epoch::Operation& operation, int worker, uint64_t name,
                                        bool is_result) const;

  const Producer producer_;
  const int worker_;
  const uint64_t name_;
  mutable Epoch::Hold unfetched_;

  mutable std::mutex mutex_;
  mutable std::map<int, std::shared_ptr<RemoteValue>> copies_;  // By worker.
};

}  // namespace weft::internal

#endif  // CORE_SESSION_CLIENT_REMOTE_VALUE_H_
