#ifndef PLUGINS_GDR_ERRANDS_H_
#define PLUGINS_GDR_ERRANDS_H_

#include <utility>

#include "core/transport/sdk/transport.h"
#include "plugins/gdr/loop.h"

namespace weft::plugin::gdr {

// What a connection has under way outside the loop: copies, registrations and waits for a GPU. The
// connection lives, and keeps its memory, until all of them are back. Only for the loop.
class Errands {
 public:
  Errands(Environment& environment, Loop& loop) : environment_(environment), loop_(loop) {}

  // The result may be called on any thread. It runs `then` on the loop, unless Close came first.
  StatusCallback Begin(StatusCallback then) {
    ++away_;
    return [this, then = std::move(then)](Status status) mutable {
      loop_.Run([this, then = std::move(then), status = std::move(status)]() mutable {
        if (!closed_) then(std::move(status));
        End();
      });
    };
  }

  // `work` returns a Status, and may be slow.
  template <typename Work>
  void Defer(Work work, StatusCallback then) {
    environment_.Defer(
        [work = std::move(work), back = Begin(std::move(then))]() mutable { back(work()); });
  }

  // Runs `drained` in a later task, once all are back, those that the current one begins included.
  // It may destroy this.
  void Close(Callback<> drained) {
    closed_ = true;
    drained_ = std::move(drained);
    Begin({})({});
  }

 private:
  void End() {
    if (--away_ == 0 && drained_) drained_();
  }

  Environment& environment_;
  Loop& loop_;
  int away_ = 0;
  bool closed_ = false;
  Callback<> drained_;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_ERRANDS_H_
