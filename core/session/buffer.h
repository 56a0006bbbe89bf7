#ifndef CORE_SESSION_BUFFER_H_
#define CORE_SESSION_BUFFER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/future.h"
#include "core/tensor/tensor.h"

namespace weft {
class Buffer;
namespace internal {
class RemoteValue;
const RemoteValue& RemoteOf(const Buffer& buffer);
}  // namespace internal

// A tensor that lives on a worker, and that may still be being computed. Feed it to a later step,
// ready or not, and it does not pass through this process. The worker frees it when the last copy
// of this handle goes. Thread-safe.
class Buffer {
 public:
  // Python's start:stop:step. A bound that is negative counts from the back.
  struct Range {
    std::optional<int64_t> start;
    std::optional<int64_t> stop;
    int64_t step = 1;
  };
  struct NewAxis {};   // An axis of size 1.
  struct Ellipsis {};  // All of the axes that no other index names.
  // A number picks one position, and removes its axis.
  using Index = std::variant<int64_t, Range, NewAxis, Ellipsis>;

  explicit Buffer(std::shared_ptr<internal::RemoteValue> value) : value_(std::move(value)) {}

  // The index of the worker that holds it.
  int worker() const;

  // Ready when the step that makes the value has ended, with that step's status.
  Future<> ready() const;
  bool is_ready() const { return ready().is_ready(); }

  // These wait until it is ready.
  absl::StatusOr<DType> dtype() const;
  absl::StatusOr<Shape> shape() const;

  // Copies the value to this process. It stays on the worker too.
  absl::StatusOr<Tensor> TransferFromServer() const;
  Future<Tensor> TransferFromServerAsync() const;

  // Has the worker make a new Buffer from part of this one, as NumPy's basic indexing would:
  // Slice({Buffer::Range(), -1}) is [:, -1]. It does not wait until this is ready, so indices that
  // do not fit the shape fail the result, and not the call.
  absl::StatusOr<Buffer> Slice(const std::vector<Index>& indices) const;

 private:
  friend const internal::RemoteValue& internal::RemoteOf(const Buffer& buffer);
  std::shared_ptr<internal::RemoteValue> value_;
};

}  // namespace weft

#endif  // CORE_SESSION_BUFFER_H_
