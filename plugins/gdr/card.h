#ifndef PLUGINS_GDR_CARD_H_
#define PLUGINS_GDR_CARD_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/gdr/choice.h"
#include "plugins/gdr/library.h"
#include "plugins/gdr/settings.h"

namespace weft::plugin::gdr {

// The card that a transport uses, with the protection domain of all its memory and queue pairs.
// Immutable.
//
// librdmacm shares a card's context with the whole process, so its asynchronous events are not
// ours to take. None is needed: no queue can overrun, and a fault fails the work that is posted.
class Card {
 public:
  struct Limits {
    uint32_t queue_depth = 0;
    uint32_t max_message_bytes = 0;
    uint8_t max_reads_issued = 0;  // At once, on one queue pair.
    uint8_t max_reads_served = 0;
    uint32_t mtu = 0;
  };

  // Opens the best card that will make a queue pair. `library` must outlive it.
  static Status Open(const Library& library, const Settings& settings, const Place& memory,
                     std::unique_ptr<Card>* card);

  const Library& library() const { return library_; }
  const std::string& name() const { return info_.name; }
  const Place& place() const { return info_.place; }
  const Limits& limits() const { return limits_; }
  ibv_context* context() const { return context_; }
  ibv_pd* domain() const { return domain_.get(); }
  // Those of the fastest port first.
  std::vector<Address> addresses() const;

  // "cannot `action` on" this card, with the locked-memory limit if that may be the cause.
  Status Error(std::string_view action, int error) const;

 private:
  explicit Card(const Library& library) : library_(library) {}
  Status Use(CardInfo info, const Settings& settings);

  const Library& library_;
  Handle<ibv_context*> contexts_;  // They stay open while this list lives.
  CardInfo info_;
  Limits limits_;
  ibv_context* context_ = nullptr;
  Handle<ibv_pd> domain_;
};

// A connection's completion queue serves this many full queues.
inline constexpr uint32_t kQueuesPerConnection = 3;

Card::Limits LimitsOf(const ibv_device_attr& device, const CardInfo& card, uint64_t wanted_depth);

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_CARD_H_
