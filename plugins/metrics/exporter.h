// The face of libweft-metrics.so, which holds prometheus-cpp and its HTTP server, so that only a
// worker that serves metrics loads them.
//
// This is C++, and not public: the module must come from the same release as the command.

#ifndef PLUGINS_METRICS_EXPORTER_H_
#define PLUGINS_METRICS_EXPORTER_H_

#include <prometheus/metric_family.h>

#include <functional>
#include <string>
#include <vector>

#include "core/transport/sdk/status.h"

namespace weft::metrics {

// Plain structs, which need none of prometheus-cpp's libraries.
using Families = std::vector<prometheus::MetricFamily>;

// Answers scrapes, on threads of its own.
class Exporter {
 public:
  // Waits for the scrapes that are under way.
  virtual ~Exporter() = default;

  // As in "http://127.0.0.1:9470/metrics", with the port that was picked for port 0.
  virtual const std::string& url() const = 0;
};

// The number changes with anything in this file, and with prometheus-cpp's structs.
inline constexpr char kEntryName[] = "WeftStartExporter1";

}  // namespace weft::metrics

// Listens on `address`, which is "HOST:PORT", and calls `collect` for each scrape, perhaps for
// several at once. Returns an object that the caller owns, or null with `error` set.
//
// The HTTP server has the whole process ignore SIGPIPE, so only the command may call this.
extern "C" weft::metrics::Exporter* WeftStartExporter1(
    const std::string& address, const std::function<weft::metrics::Families()>& collect,
    weft::plugin::Status* error);

#endif  // PLUGINS_METRICS_EXPORTER_H_
