#include "core/session/buffer.h"

#include "core/base/status.h"
#include "core/session/client/remote_value.h"

namespace weft {
namespace internal {
namespace {

bool HasFailed(const Future<>& status) { return status.is_ready() && !status.Await().ok(); }

}  // namespace

Future<> StatusOf(const Future<Replies>& result, const Epoch& epoch) {
  Promise<> promise(epoch.driver());
  Future<> status = promise.future();
  result.OnReady([promise = std::move(promise)](const absl::StatusOr<Replies>& replies) mutable {
    promise.Set(replies.status());
  });
  return status;
}

RemoteValue::~RemoteValue() {
  protocol::Request request;
  request.set_free_buffer(name_);
  producer_.epoch->Notify(worker_, request);
}

void RemoteValue::Forward(Epoch::Operation& operation, int rank, uint64_t key) const {
  protocol::Request request;
  protocol::Forward& forward = *request.mutable_forward();
  forward.set_buffer(name_);
  forward.set_rank(rank);
  forward.set_key(key);
  operation.Request(worker_, std::move(request));
  if (rank == producer_.cluster->size()) unfetched_.Release();
}

absl::StatusOr<Epoch::Operation> RemoteValue::BeginReading(const Epoch::Options& options) const {
  WEFT_ASSIGN_OR_RETURN(Epoch::Operation operation, producer_.epoch->Begin(options));
  // The value may exist while other nodes of its step still run. It counts only if they succeed.
  operation.DependOn(producer_.status, "");
  return operation;
}

std::shared_ptr<RemoteValue> RemoteValue::ResultOf(Epoch::Operation& operation, int worker,
                                                   uint64_t name, bool is_result) const {
  const Future<Replies>& result = operation.result();
  auto value = MakeForkSafe<RemoteValue>(
      Producer{producer_.cluster, producer_.epoch, result, StatusOf(result, *producer_.epoch)},
      worker, name, is_result);
  operation.Seal();
  return value;
}

absl::StatusOr<std::shared_ptr<RemoteValue>> RemoteValue::Slice(protocol::Slice request) const {
  WEFT_ASSIGN_OR_RETURN(auto operation, BeginReading({.description = "the slicing of a Buffer"}));
  const uint64_t name = producer_.epoch->NewName();
  request.set_source(name_);
  request.set_buffer(name);
  protocol::Request message;
  *message.mutable_slice() = std::move(request);
  operation.Request(worker_, std::move(message));
  return ResultOf(operation, worker_, name, /*is_result=*/true);
}

absl::StatusOr<std::shared_ptr<RemoteValue>> RemoteValue::CopyOn(int worker, bool to_device) const {
  std::unique_lock lock(mutex_);
  std::shared_ptr<RemoteValue> copy = copies_[worker];
  lock.unlock();
  // One that failed, as for lack of memory, is tried again.
  if (copy != nullptr && !HasFailed(copy->producer_.status)) return copy;

  WEFT_ASSIGN_OR_RETURN(auto operation,
                        BeginReading({.description = "a transfer between workers"}));
  const uint64_t name = producer_.epoch->NewName();
  protocol::Request request;
  request.mutable_store()->set_buffer(name);
  request.mutable_store()->set_rank(worker_);
  request.mutable_store()->set_to_device(to_device);
  operation.Request(worker, std::move(request));
  Forward(operation, worker, /*key=*/0);
  copy = ResultOf(operation, worker, name, /*is_result=*/false);

  lock.lock();
  const std::shared_ptr<RemoteValue> replaced = std::exchange(copies_[worker], copy);
  lock.unlock();  // Freeing it sends a message.
  return copy;
}

Future<Tensor> RemoteValue::Fetch(Epoch::Options options) const {
  const Future<>& produced = producer_.status;
  if (HasFailed(produced)) {
    unfetched_.Release();
    return Future<Tensor>(produced.Await());
  }
  options.description = "a transfer from a worker";
  absl::StatusOr<Epoch::Operation> operation = BeginReading(options);
  if (!operation.ok()) return Future<Tensor>(operation.status());
  Forward(*operation, /*rank=*/producer_.cluster->size(), /*key=*/0);
  const Future<Tensor> arrival = operation->Recv(worker_, /*key=*/0, producer_.cluster->memory());

  Promise<Tensor> promise(producer_.epoch->driver());
  Future<Tensor> result = promise.future();
  // The step's own error, if it has one, says the most.
  AllOf({produced, StatusOf(operation->Seal(), *producer_.epoch)})
      .OnReady([promise = std::move(promise), arrival](const absl::Status& status) mutable {
        promise.Set(status.ok() ? arrival.Await() : status);
      });
  return result;
}

}  // namespace internal

namespace {

absl::Status CheckOrigin(const internal::RemoteValue& value) {
  return value.producer().cluster->origin().Check();
}

absl::StatusOr<protocol::BufferType> AwaitType(const internal::RemoteValue& value) {
  WEFT_RETURN_IF_ERROR(CheckOrigin(value));
  const internal::RemoteValue::Producer& producer = value.producer();
  WEFT_ASSIGN_OR_RETURN(const internal::Replies replies, producer.result.Await());
  for (const auto& [worker, reply] : *replies) {
    for (const protocol::BufferType& type : reply.buffers()) {
      const std::optional<DType> dtype = DTypeFromNumber(type.dtype());
      if (type.buffer() == value.name() && dtype &&
          ByteSize(*dtype, Shape(type.shape().begin(), type.shape().end())).ok()) {
        return type;
      }
    }
  }
  return absl::InternalError("the worker did not describe the buffer");
}

absl::StatusOr<protocol::Slice> Encode(const std::vector<Buffer::Index>& indices) {
  protocol::Slice request;
  bool has_ellipsis = false;
  for (const Buffer::Index& index : indices) {
    protocol::Slice::Index& encoded = *request.add_indices();
    if (const auto* at = std::get_if<int64_t>(&index)) {
      encoded.set_at(*at);
    } else if (const auto* range = std::get_if<Buffer::Range>(&index)) {
      if (range->step == 0) return InvalidArgument("a slice's step cannot be 0");
      if (range->start) encoded.mutable_range()->set_start(*range->start);
      if (range->stop) encoded.mutable_range()->set_stop(*range->stop);
      encoded.mutable_range()->set_step(range->step);
    } else if (std::holds_alternative<Buffer::NewAxis>(index)) {
      encoded.set_new_axis(true);
    } else if (std::exchange(has_ellipsis, true)) {
      return InvalidArgument("a slice can have only one ellipsis");
    } else {
      encoded.set_ellipsis(true);
    }
  }
  return request;
}

}  // namespace

int Buffer::worker() const { return value_->worker(); }

Future<> Buffer::ready() const {
  if (absl::Status origin = CheckOrigin(*value_); !origin.ok()) return Future<>(std::move(origin));
  return value_->producer().status;
}

absl::StatusOr<DType> Buffer::dtype() const {
  WEFT_ASSIGN_OR_RETURN(const protocol::BufferType type, AwaitType(*value_));
  return static_cast<DType>(type.dtype());
}

absl::StatusOr<Shape> Buffer::shape() const {
  WEFT_ASSIGN_OR_RETURN(const protocol::BufferType type, AwaitType(*value_));
  return Shape(type.shape().begin(), type.shape().end());
}

absl::StatusOr<Buffer> Buffer::Slice(const std::vector<Index>& indices) const {
  WEFT_RETURN_IF_ERROR(CheckOrigin(*value_));
  // Each names an axis of this value or of the result, but for an ellipsis.
  if (indices.size() > (2 * kMaxRank) + 1) {
    return InvalidArgument("no Buffer can take ", indices.size(), " indices");
  }
  WEFT_ASSIGN_OR_RETURN(protocol::Slice request, Encode(indices));
  WEFT_ASSIGN_OR_RETURN(auto part, value_->Slice(std::move(request)));
  return Buffer(std::move(part));
}

Future<Tensor> Buffer::TransferFromServerAsync() const {
  if (absl::Status origin = CheckOrigin(*value_); !origin.ok()) return Future<Tensor>(origin);
  return value_->Fetch({});
}

absl::StatusOr<Tensor> Buffer::TransferFromServer() const {
  return TransferFromServerAsync().Await();
}

}  // namespace weft
