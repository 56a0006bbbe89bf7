#include "python/binding/binding.h"

namespace weft::python {
namespace {

using nb::literals::operator""_a;

void BindStats(nb::module_& module) {
  nb::class_<PeerStats>(module, "PeerStats",
                        "A worker's traffic with another member of its cluster.")
      .def_ro("peer", &PeerStats::peer, "A worker's index, or -1 for this process.")
      .def_ro("transport", &PeerStats::transport)
      .def_ro("rejected", &PeerStats::rejected, "Why each better transport was not used.")
      .def_ro("bytes_sent", &PeerStats::bytes_sent)
      .def_ro("bytes_copied", &PeerStats::bytes_copied, "Received by a copy.")
      .def_ro("bytes_adopted", &PeerStats::bytes_adopted, "Received with no copy.");

  nb::class_<EdgeStats>(module, "EdgeStats", "What one value has sent between two workers.")
      .def_ro("value", &EdgeStats::value)
      .def_ro("source", &EdgeStats::from)
      .def_ro("destination", &EdgeStats::to)
      .def_ro("transport", &EdgeStats::transport)
      .def_ro("tensors", &EdgeStats::tensors)
      .def_ro("bytes", &EdgeStats::bytes, "Of all those tensors.");

  nb::class_<WorkerStats>(module, "WorkerStats", "What a worker reported to `Cluster.stats`.")
      .def_ro("address", &WorkerStats::address)
      .def_ro("pid", &WorkerStats::pid)
      .def_ro("device", &WorkerStats::device)
      .def_ro("compute_threads", &WorkerStats::compute_threads)
      .def_ro("rss_bytes", &WorkerStats::rss_bytes)
      .def_ro("peak_rss_bytes", &WorkerStats::peak_rss_bytes)
      .def_ro("bytes_in_use", &WorkerStats::bytes_in_use, "What counts against the memory limit.")
      .def_ro("steps_finished", &WorkerStats::steps_finished)
      .def_ro("resident_buffers", &WorkerStats::resident_buffers)
      .def_ro("contexts", &WorkerStats::contexts)
      .def_ro("peers", &WorkerStats::peers);
}

// Python has checked that each is an int, a slice of ints, None or the ellipsis.
std::vector<Buffer::Index> ToIndices(const nb::list& keys) {
  const auto bound = [](nb::handle range, const char* name) {
    return nb::cast<std::optional<int64_t>>(range.attr(name));
  };
  std::vector<Buffer::Index> indices;
  for (const nb::handle key : keys) {
    if (key.is_none()) {
      indices.emplace_back(Buffer::NewAxis());
    } else if (nb::isinstance<nb::ellipsis>(key)) {
      indices.emplace_back(Buffer::Ellipsis());
    } else if (nb::isinstance<nb::slice>(key)) {
      indices.emplace_back(
          Buffer::Range{bound(key, "start"), bound(key, "stop"), bound(key, "step").value_or(1)});
    } else {
      indices.emplace_back(nb::cast<int64_t>(key));
    }
  }
  return indices;
}

void BindBuffer(nb::module_& module) {
  using Self = Handle<Buffer>;
  nb::class_<Self>(module, "Buffer")
      .def_prop_ro("worker", [](const Self& self) { return self.get().worker(); })
      .def("is_ready", [](const Self& self) { return self.get().is_ready(); })
      .def("dtype",
           [](const Self& self) {
             return CallForValue([&buffer = self.get()] { return buffer.dtype(); });
           })
      .def("shape",
           [](const Self& self) {
             return CallForValue([&buffer = self.get()] { return buffer.shape(); });
           })
      .def(
          "slice",
          [](const Self& self, const nb::list& keys) {
            const std::vector<Buffer::Index> indices = ToIndices(keys);
            return Self(CallForValue([&, &buffer = self.get()] { return buffer.Slice(indices); }));
          },
          "keys"_a)
      .def("transfer_from_server",
           [](const Self& self) {
             return CallForValue(
                 [&buffer = self.get()] { return Owned(buffer.TransferFromServer()); });
           })
      .def("transfer_from_server_async",
           [](const Self& self) { return Pending(self.get().TransferFromServerAsync()); });
}

}  // namespace

void BindCluster(nb::module_& module) {
  BindStats(module);
  BindBuffer(module);

  nb::class_<Credentials>(module, "Credentials")
      .def_rw("token", &Credentials::token)
      .def_rw("token_file", &Credentials::token_file)
      .def_rw("tls_certificate", &Credentials::tls_certificate)
      .def_rw("tls_key", &Credentials::tls_key)
      .def_rw("tls_authority", &Credentials::tls_authority);

  nb::class_<ClusterOptions>(module, "ClusterOptions")
      .def(nb::init<>())
      .def_rw("transports", &ClusterOptions::transports)
      .def_rw("settings", &ClusterOptions::settings)
      .def_rw("device", &ClusterOptions::device)
      .def_rw("threads", &ClusterOptions::threads)
      .def_rw("memory_limit", &ClusterOptions::memory_limit)
      .def_rw("connect_timeout", &ClusterOptions::connect_timeout)
      .def_rw("peer_timeout", &ClusterOptions::peer_timeout)
      .def_rw("max_steps_in_flight", &ClusterOptions::max_steps_in_flight)
      .def_rw("window", &ClusterOptions::window)
      .def_rw("worker_command", &ClusterOptions::worker_command)
      .def_rw("_credentials", &ClusterOptions::credentials);

  using Self = Handle<Cluster>;
  nb::class_<Self>(module, "Cluster")
      .def_static(
          "in_process",
          [](int workers, const ClusterOptions& options) {
            return Self(CallForValue([&] { return Cluster::InProcess(workers, options); }));
          },
          "workers"_a, "options"_a)
      .def_static(
          "local",
          [](int workers, const ClusterOptions& options) {
            return Self(CallForValue([&] { return Cluster::Local(workers, options); }));
          },
          "workers"_a, "options"_a)
      .def_static(
          "connect",
          [](const std::vector<std::string>& addresses, const ClusterOptions& options) {
            return Self(CallForValue([&] { return Cluster::Connect(addresses, options); }));
          },
          "addresses"_a, "options"_a)
      .def_prop_ro("size", [](const Self& self) { return self.get().size(); })
      .def(
          "transfer_to_server",
          [](const Self& self, const Tensor& tensor, int worker) {
            return Handle(CallForValue(
                [&, &cluster = self.get()] { return cluster.TransferToServer(tensor, worker); }));
          },
          "tensor"_a, "worker"_a)
      .def("stats",
           [](const Self& self) {
             return CallForValue([&cluster = self.get()] { return cluster.Stats(); });
           })
      .def("close", CloseUnlessInherited<Cluster>);
}

}  // namespace weft::python
