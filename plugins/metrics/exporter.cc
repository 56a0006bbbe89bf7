#include "plugins/metrics/exporter.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>

#include <exception>
#include <memory>
#include <utility>

#include "plugins/support/tcp_socket.h"

namespace weft::metrics {
namespace {

using plugin::HostPort;
using plugin::Status;

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(std::function<Families()> collect) : collect_(std::move(collect)) {}

  Families Collect() const override { return collect_(); }

 private:
  const std::function<Families()> collect_;
};

// Tries the address as a worker's own listener would, since the HTTP server hides why it cannot
// listen, and has other rules for names. Gives it in digits, in that server's syntax.
Status ChooseAddress(HostPort address, std::string* chosen) {
  const int port = address.port;
  std::shared_ptr<plugin::TcpSocket> trial;
  if (Status status = plugin::TcpSocket::Listen(&address, &trial); !status.ok()) return status;
  plugin::SocketAddress bound;
  getsockname(trial->descriptor(), bound.get(), &bound.size);
  const std::string host = bound.ToHostPort().host;
  // Only in this form does IPv6's wildcard take IPv4 too.
  *chosen = host == "::" ? "+" + std::to_string(port) : HostPort{host, port}.ToString();
  return {};
}

class HttpExporter final : public Exporter {
 public:
  // Throws if the server cannot start.
  HttpExporter(const std::string& host, const std::string& chosen,
               std::function<Families()> collect)
      : collector_(std::make_shared<Collector>(std::move(collect))),
        // A connection holds a thread until its request is whole, so silent ones must go soon.
        exposer_({"listening_ports", chosen, "num_threads", "4", "request_timeout_ms", "2000"}),
        url_("http://" + HostPort{host, exposer_.GetListeningPorts().at(0)}.ToString() +
             "/metrics") {
    exposer_.RegisterCollectable(collector_);
  }

  const std::string& url() const override { return url_; }

 private:
  const std::shared_ptr<Collector> collector_;
  prometheus::Exposer exposer_;
  const std::string url_;
};

}  // namespace
}  // namespace weft::metrics

weft::metrics::Exporter* WeftStartExporter1(const std::string& address,
                                            const std::function<weft::metrics::Families()>& collect,
                                            weft::plugin::Status* error) {
  weft::plugin::HostPort parsed;
  std::string chosen;
  *error = weft::plugin::ParseAddress(address, &parsed);
  if (error->ok()) *error = weft::metrics::ChooseAddress(parsed, &chosen);
  if (!error->ok()) return nullptr;
  try {
    return new weft::metrics::HttpExporter(parsed.host, chosen, collect);
  } catch (const std::exception& failure) {
    *error = {weft::plugin::Code::kUnavailable, failure.what()};
    return nullptr;
  }
}
