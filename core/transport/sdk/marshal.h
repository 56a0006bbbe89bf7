// Conversions between the C ABI's structs and their C++ counterparts, for both sides of it.

#ifndef CORE_TRANSPORT_SDK_MARSHAL_H_
#define CORE_TRANSPORT_SDK_MARSHAL_H_

#include <algorithm>
#include <cstring>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "core/transport/sdk/abi.h"
#include "core/transport/sdk/status.h"
#include "core/transport/sdk/transport.h"

namespace weft::plugin::abi {

// Copies a struct that an older or a newer release may have written. What it lacks is zero.
template <typename Struct>
Struct Read(const Struct* theirs) {
  Struct ours = {};
  if (theirs != nullptr) std::memcpy(&ours, theirs, std::min(theirs->struct_size, sizeof ours));
  return ours;
}

// Fills no more of `theirs` than its owner made room for.
template <typename Struct>
void Write(Struct ours, Struct* theirs) {
  ours.struct_size = std::min(sizeof ours, theirs->struct_size);
  std::memcpy(theirs, &ours, ours.struct_size);
}

// A struct for the other side to Write.
template <typename Struct>
Struct Blank() {
  Struct blank = {};
  blank.struct_size = sizeof blank;
  return blank;
}

inline Status FromC(const WeftStatus* error) {
  if (error == nullptr) return {};
  const WeftStatus status = Read(error);
  // Only a null pointer is success, even if the writer left the code out.
  return {status.code == 0 ? Code::kInternal : static_cast<Code>(status.code),
          std::string(std::string_view(status.message, status.message_size))};
}

// The result points into `status`.
inline WeftStatus ToC(const Status& status) {
  return {sizeof(WeftStatus), static_cast<int32_t>(status.code()), status.message().data(),
          status.message().size()};
}

inline TensorView FromC(const WeftTensorView* theirs) {
  const WeftTensorView view = Read(theirs);
  return {view.data,   view.size,  static_cast<MemoryKind>(view.memory_kind),
          view.device, view.arena, view.ready_event};
}

inline WeftTensorView ToC(const TensorView& view) {
  return {sizeof(WeftTensorView),
          view.data,
          view.size,
          static_cast<uint32_t>(view.kind),
          view.device,
          view.arena,
          view.ready_event};
}

inline Collective FromC(const WeftCollective* theirs) {
  const WeftCollective collective = Read(theirs);
  return {collective.id,
          static_cast<Collective::Kind>(collective.kind),
          static_cast<Collective::Reduction>(collective.reduction),
          collective.element_type,
          collective.root,
          FromC(collective.input),
          FromC(collective.output)};
}

// Returns use(pointer to the C form of `collective`).
template <typename Use>
auto WithC(const Collective& collective, Use use) {
  const WeftTensorView input = ToC(collective.input);
  const WeftTensorView output = ToC(collective.output);
  const WeftCollective ours = {sizeof ours,
                               collective.id,
                               static_cast<uint32_t>(collective.kind),
                               static_cast<uint32_t>(collective.reduction),
                               collective.element_type,
                               collective.root,
                               &input,
                               &output};
  return use(&ours);
}

inline void Call(WeftCallback callback, void* context, const Status& status,
                 std::string_view data = {}) {
  const WeftStatus error = ToC(status);
  callback(context, status.ok() ? nullptr : &error, data.data(), data.size());
}

// The other side's `done`, as a function that cannot be lost.
class Done {
 public:
  Done(WeftCallback callback, void* context) : callback_(callback), context_(context) {}
  Done(Done&& other) noexcept
      : callback_(std::exchange(other.callback_, nullptr)), context_(other.context_) {}
  ~Done() {
    if (callback_ != nullptr) (*this)({Code::kInternal, "the transport abandoned the operation"});
  }

  void operator()(const Status& status, std::string_view data = {}) {
    Call(std::exchange(callback_, nullptr), context_, status, data);
  }

 private:
  WeftCallback callback_;
  void* context_;
};

// Runs `body`, and returns the exception that it threw, if any, as an error.
template <typename Body>
Status Catch(Body body) noexcept {
  try {
    body();
    return {};
  } catch (const std::exception& exception) {
    return {Code::kInternal, std::string("the transport threw an exception: ") + exception.what()};
  } catch (...) {
    return {Code::kInternal, "the transport threw an exception"};
  }
}

// Keeps what a `reply` was called with. Pass `&Reply::Store, &reply`.
struct Reply {
  static void Store(void* context, const WeftStatus* error, const char* data,
                    size_t size) noexcept {
    *static_cast<Reply*>(context) = {FromC(error), std::string(std::string_view(data, size))};
  }

  Status status = {Code::kInternal, "the call returned without a reply"};
  std::string data;
};

}  // namespace weft::plugin::abi

#endif  // CORE_TRANSPORT_SDK_MARSHAL_H_
