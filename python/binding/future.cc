#include <sys/eventfd.h>

#include <cerrno>
#include <mutex>

#include "python/binding/binding.h"

namespace weft::python {
namespace {

using nb::literals::operator""_a;

// Tells an event loop which operations have ended, through a descriptor that it can watch. The
// threads that end them thus run no Python.
class Notifier {
 public:
  Notifier() : state_(std::make_shared<State>()) {
    if (state_->descriptor < 0) Throw(absl::ErrnoToStatus(errno, "cannot make an eventfd"));
  }

  int descriptor() const { return state_->descriptor; }

  void Watch(const Pending& pending, int64_t token) const {
    pending.get().OnReady([weak = std::weak_ptr(state_), token](const absl::StatusOr<Tensor>&) {
      const std::shared_ptr<State> state = weak.lock();
      if (state == nullptr) return;
      {
        std::lock_guard lock(state->mutex);
        state->ended.push_back(token);
      }
      eventfd_write(state->descriptor, 1);
    });
  }

  std::vector<int64_t> TakeEnded() const {
    eventfd_t count = 0;
    eventfd_read(state_->descriptor, &count);
    std::lock_guard lock(state_->mutex);
    return std::exchange(state_->ended, {});
  }

 private:
  struct State {
    ~State() {
      if (descriptor >= 0) close(descriptor);
    }
    const int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::mutex mutex;
    std::vector<int64_t> ended;
  };

  std::shared_ptr<State> state_;
};

bool Wait(const Pending& self, absl::Duration timeout) {
  const Future<Tensor>& future = self.get();
  return future.is_ready() || CallForValue([&] {
           return internal::WaitInterruptibly(
               timeout, [&](absl::Duration slice) { return future.WaitFor(slice); });
         });
}

std::optional<Tensor> Result(const Pending& self) {
  const Future<Tensor>& future = self.get();
  Tensor tensor = CallForValue([&] { return Owned(future.Await()); });
  return tensor ? std::optional(std::move(tensor)) : std::nullopt;
}

}  // namespace

void BindFuture(nb::module_& module) {
  nb::class_<Pending>(module, "Pending")
      .def("is_ready", [](const Pending& self) { return self.get().is_ready(); })
      .def("wait", Wait, "timeout"_a.none())
      .def("result", Result);

  nb::class_<Notifier>(module, "Notifier")
      .def(nb::init<>())
      .def("fileno", &Notifier::descriptor)
      .def("watch", &Notifier::Watch, "pending"_a, "token"_a)
      .def("take_ended", &Notifier::TakeEnded);
}

}  // namespace weft::python
