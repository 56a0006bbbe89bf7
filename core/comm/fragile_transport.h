#ifndef CORE_COMM_FRAGILE_TRANSPORT_H_
#define CORE_COMM_FRAGILE_TRANSPORT_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "core/transport/registry.h"

namespace weft::comm {

// For tests: a real transport under another name, which breaks on request, for all pairs at once.
// It must outlive the Hosts that use it. Thread-safe.
class FragileTransport {
 public:
  // In all but kTransfersFail, messages are lost from then on, even those that are on their way.
  enum class Way : uint8_t {
    kReportedByCaller,
    kReportedByListener,
    kReportedByBoth,
    kTransfersFail,  // Nothing is reported.
    kSilent,         // Nothing is reported, and transfers never end.
  };
  static constexpr char kReason[] = "the cable was pulled";

  FragileTransport(TransportRegistry& registry, std::string name, const std::string& inner,
                   bool has_link = true);

  void Break(Way way);
  // Breaks in the middle of the `count`th connection, link message or call about a tensor.
  void BreakAt(int count, Way way);
  // For later Groups.
  void Mend();
  bool is_broken() const { return is_broken_; }

  // As a bootstrap: calls to `address` reach `listener` from now on.
  void Redirect(const std::string& address, std::string listener);

 private:
  class Instance;

  // Counts an event, and returns is_broken().
  bool Tick();
  bool loses_messages() const { return is_broken_ && way_ != Way::kTransfersFail; }

  std::atomic<bool> is_broken_ = false;
  std::atomic<Way> way_ = Way::kSilent;
  std::atomic<int64_t> countdown_ = 0;

  std::mutex mutex_;  // Also for the instances.
  std::set<Instance*> instances_;
  std::map<std::string, std::string, std::less<>> redirections_;
};

}  // namespace weft::comm

#endif  // CORE_COMM_FRAGILE_TRANSPORT_H_
