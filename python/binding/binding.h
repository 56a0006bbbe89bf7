// What the parts of the module `tensorweft._core` share. It mirrors the C++ API; the package's
// Python files give it NumPy, asyncio and docstrings.

#ifndef PYTHON_BINDING_BINDING_H_
#define PYTHON_BINDING_BINDING_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/fork.h"
#include "core/tensorweft.h"
#include "python/binding/errors.h"
#include "python/binding/gil.h"

namespace nanobind::detail {

template <>
struct type_caster<weft::Shape> : list_caster<weft::Shape, int64_t> {};

// Seconds, or None for no limit.
template <>
struct type_caster<absl::Duration> {
  NB_TYPE_CASTER(absl::Duration, const_name("float | None"))

  bool from_python(handle source, uint8_t flags, cleanup_list* cleanup) noexcept {
    make_caster<std::optional<double>> seconds;
    if (!seconds.from_python(source, flags, cleanup)) return false;
    value = seconds.value ? absl::Seconds(*seconds.value) : absl::InfiniteDuration();
    return true;
  }

  static handle from_cpp(absl::Duration duration, rv_policy, cleanup_list*) noexcept {
    return PyFloat_FromDouble(absl::ToDoubleSeconds(duration));
  }
};

}  // namespace nanobind::detail

namespace weft::python {

namespace nb = nanobind;

// Holds an object that needs the library's threads. In a forked child every use of it raises, even
// one that has no Status to return in C++.
template <typename T>
class Handle {
 public:
  explicit Handle(T value) : value_(std::move(value)) {}

  bool is_inherited() const { return origin_.is_inherited(); }

  // Needs the GIL.
  const T& get() const {
    if (is_inherited()) Throw(origin_.Check());
    return value_;
  }

 private:
  T value_;
  internal::Origin origin_;
};

template <typename T>
nb::list ToHandles(std::vector<T> values) {
  nb::list handles;
  for (T& value : values) handles.append(Handle<T>(std::move(value)));
  return handles;
}

template <typename T>
void CloseUnlessInherited(const Handle<T>& handle) {
  if (handle.is_inherited()) return;
  Call([&object = handle.get()] {
    object.Close();
    return absl::OkStatus();
  });
}

// Calls `create` without the GIL: with the cluster, or with no argument if that is None.
template <typename Create>
auto CreateOn(const Handle<Cluster>* cluster, Create create) {
  const Cluster* workers = cluster != nullptr ? &cluster->get() : nullptr;
  return Handle(CallForValue([&] { return workers != nullptr ? create(*workers) : create(); }));
}

// Python passes paths as bytes, since a file's name need not be text.
inline std::string ToPath(const nb::bytes& path) { return {path.c_str(), path.size()}; }

// An operation in flight. Its result is a null Tensor if it has none to give.
using Pending = Handle<Future<Tensor>>;

// `tensor`, or a copy if its memory is not the caller's to change or to keep.
absl::StatusOr<Tensor> Owned(absl::StatusOr<Tensor> tensor);

// A Tensor or a Buffer.
Feeds::mapped_type ToFeed(nb::handle value);

// Calls `run`, which takes RunOptions, without the GIL. If Ctrl-C ends the wait, nobody will see
// the result, so the work is cancelled.
template <typename Run>
auto RunToTheEnd(absl::Duration timeout, Run run) {
  const auto cancelling = [&] {
    const Cancellation cancellation;
    absl::Cleanup cancel = [&] { cancellation.Cancel(); };
    auto result = run(RunOptions{.cancellation = cancellation, .timeout = timeout});
    if (result.ok()) std::move(cancel).Cancel();
    return result;
  };
  if constexpr (std::is_same_v<decltype(cancelling()), absl::Status>) {
    Call(cancelling);
  } else {
    return CallForValue(cancelling);
  }
}

void BindTensor(nb::module_& module);
void BindDLPack(nb::module_& module);
void BindFuture(nb::module_& module);
void BindCluster(nb::module_& module);
void BindGroup(nb::module_& module);
void BindSession(nb::module_& module);
void BindTraining(nb::module_& module);

}  // namespace weft::python

#endif  // PYTHON_BINDING_BINDING_H_
