#include "core/session/group/group_state.h"
#include "python/binding/binding.h"
#include "python/binding/loans.h"

namespace weft::python {
namespace {

using nb::literals::operator""_a;
using Self = Handle<Group>;
using Out = std::optional<Tensor>;

Future<Tensor> WithResult(const Group&, Future<Tensor> future) { return future; }

Future<Tensor> WithResult(const Group& group, const Future<>& future) {
  Promise<Tensor> promise(internal::GroupState::Of(group)->driver());
  Future<Tensor> result = promise.future();
  future.OnReady([promise = std::move(promise)](const absl::Status& status) mutable {
    promise.Set(status.ok() ? absl::StatusOr<Tensor>(Tensor()) : status);
  });
  return result;
}

// Starting an operation may do some of its work, such as a copy, so it too gives up the GIL.
template <typename Method, typename... Arguments>
Pending Start(const Self& self, Method method, const Arguments&... arguments) {
  return Pending(CallForValue([&, &group = self.get()] {
    return absl::StatusOr<Future<Tensor>>(WithResult(group, (group.*method)(arguments...)));
  }));
}

// Takes the place of a collective that Python could not start, and fails it on the other ranks.
void Refuse(const Self& self, std::string_view cause) {
  Call([&, &group = self.get()] {
    internal::GroupState& state = *internal::GroupState::Of(group);
    state.AbortStep(
        state.ReserveStep(),
        InvalidArgument("rank ", state.rank(), " cannot take part in the collective: ", cause));
    return absl::OkStatus();
  });
}

// Runs a whole operation on a dense NumPy array, in one call from Python. Returns false, having
// done nothing, for any other value.
template <typename Operation>
bool RunIfPlain(const Self& self, nb::handle value, Storage::Access access, Operation operation) {
  const Group& group = self.get();
  Tensor tensor = BorrowIfPlain(value, access);
  if (!tensor) return false;
  Call([&] { return operation(group, tensor); });
  GiveBack(std::move(tensor));
  return true;
}

// For the operations whose time is often less than that of the general path's Python.
void BindShortcuts(nb::class_<Self>& group) {
  using enum Storage::Access;
  group
      .def(
          "send_plain",
          [](const Self& self, nb::handle value, int to, std::string_view key) {
            return RunIfPlain(self, value, kReadOnly, [&](const Group& rank, const Tensor& tensor) {
              return rank.Send(tensor, to, key);
            });
          },
          "value"_a, "to"_a, "key"_a)
      .def(
          "recv_plain",
          [](const Self& self, nb::handle out, int source, std::string_view key) {
            return RunIfPlain(self, out, kWritable, [&](const Group& rank, const Tensor& tensor) {
              return rank.Recv(source, key, tensor).status();
            });
          },
          "out"_a, "source"_a, "key"_a)
      .def(
          "sum_plain",
          [](const Self& self, nb::handle value) {
            return RunIfPlain(self, value, kWritable, [](const Group& rank, const Tensor& tensor) {
              return rank.AllReduce(tensor).Await();
            });
          },
          "value"_a);
}

void BindMembership(nb::class_<Self>& group) {
  group
      .def_static(
          "from_env",
          [](const GroupOptions& options) {
            return Self(CallForValue([&] { return Group::FromEnv(options); }));
          },
          "options"_a)
      .def_static(
          "join",
          [](int rank, int size, const std::string& master, const GroupOptions& options) {
            return Self(CallForValue([&] { return Group::Join(rank, size, master, options); }));
          },
          "rank"_a, "size"_a, "master"_a, "options"_a)
      .def_static(
          "local",
          [](int size, const GroupOptions& options) {
            return ToHandles(CallForValue([&] { return Group::Local(size, options); }));
          },
          "size"_a, "options"_a)
      .def_prop_ro("rank", [](const Self& self) { return self.get().rank(); })
      .def_prop_ro("size", [](const Self& self) { return self.get().size(); })
      .def(
          "subgroup",
          [](const Self& self, const std::vector<int>& ranks) {
            return Self(CallForValue([&, &whole = self.get()] { return whole.Subgroup(ranks); }));
          },
          "ranks"_a)
      .def("close", CloseUnlessInherited<Group>);
}

void BindTransfers(nb::class_<Self>& group) {
  group
      .def(
          "send",
          [](const Self& self, const Tensor& tensor, int to, std::string_view key) {
            Call([&, &sender = self.get()] { return sender.Send(tensor, to, key); });
          },
          "tensor"_a, "to"_a, "key"_a)
      .def(
          "send_async",
          [](const Self& self, const Tensor& tensor, int to, std::string_view key) {
            return Start(self, &Group::SendAsync, tensor, to, key);
          },
          "tensor"_a, "to"_a, "key"_a)
      // It has ended on return. Only its type is that of recv_async.
      .def(
          "recv",
          [](const Self& self, int source, std::string_view key, const Out& out) {
            return Pending(Future<Tensor>(CallForValue([&, &receiver = self.get()] {
              return receiver.Recv(source, key, out.value_or(Tensor()));
            })));
          },
          "source"_a, "key"_a, "out"_a.none())
      .def(
          "recv_async",
          [](const Self& self, int source, std::string_view key, const Out& out) {
            return Start(self, &Group::RecvAsync, source, key, out.value_or(Tensor()));
          },
          "source"_a, "key"_a, "out"_a.none());
}

void BindCollectives(nb::class_<Self>& group) {
  group
      .def(
          "broadcast",
          [](const Self& self, const Tensor& tensor, int root) {
            return Start(self, &Group::Broadcast, tensor, root);
          },
          "tensor"_a, "root"_a)
      .def(
          "all_reduce",
          [](const Self& self, const Tensor& tensor, Reduction reduction) {
            return Start(self, &Group::AllReduce, tensor, reduction);
          },
          "tensor"_a, "reduction"_a)
      .def(
          "reduce",
          [](const Self& self, const Tensor& tensor, int root, Reduction reduction) {
            return Start(self, &Group::Reduce, tensor, root, reduction);
          },
          "tensor"_a, "root"_a, "reduction"_a)
      .def(
          "all_gather",
          [](const Self& self, const Tensor& tensor, const Out& out) {
            return Start(self, &Group::AllGather, tensor, out.value_or(Tensor()));
          },
          "tensor"_a, "out"_a.none())
      .def(
          "reduce_scatter",
          [](const Self& self, const Tensor& tensor, Reduction reduction, const Out& out) {
            return Start(self, &Group::ReduceScatter, tensor, reduction, out.value_or(Tensor()));
          },
          "tensor"_a, "reduction"_a, "out"_a.none())
      .def(
          "all_to_all",
          [](const Self& self, const Tensor& tensor, const Out& out) {
            return Start(self, &Group::AllToAll, tensor, out.value_or(Tensor()));
          },
          "tensor"_a, "out"_a.none())
      .def("barrier", [](const Self& self) { return Start(self, &Group::Barrier); })
      .def("refuse", Refuse, "cause"_a);
}

}  // namespace

void BindGroup(nb::module_& module) {
  nb::enum_<Reduction>(module, "Reduction")
      .value("sum", Reduction::kSum)
      .value("mean", Reduction::kMean)
      .value("min", Reduction::kMin)
      .value("max", Reduction::kMax)
      .value("product", Reduction::kProduct);

  nb::class_<GroupOptions>(module, "GroupOptions")
      .def(nb::init<>())
      .def_rw("transports", &GroupOptions::transports)
      .def_rw("settings", &GroupOptions::settings)
      .def_rw("insecure", &GroupOptions::insecure)
      .def_rw("connect_timeout", &GroupOptions::connect_timeout)
      .def_rw("peer_timeout", &GroupOptions::peer_timeout)
      .def_rw("timeout", &GroupOptions::timeout)
      .def_rw("send_buffer_bytes", &GroupOptions::send_buffer_bytes)
      .def_rw("_credentials", &GroupOptions::credentials);

  nb::class_<Self> group(module, "Group");
  BindMembership(group);
  BindTransfers(group);
  BindCollectives(group);
  BindShortcuts(group);
}

}  // namespace weft::python
