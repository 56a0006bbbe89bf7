#ifndef TOOLS_WEFT_LOAD_DISPLAY_H_
#define TOOLS_WEFT_LOAD_DISPLAY_H_

#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "core/base/cancellation.h"
#include "core/session/progress/load_progress.h"
#include "tools/weft/arguments.h"
#include "tools/weft/progress.h"

namespace weft::cli {

// While this lives, one line on standard error follows the models that this thread loads. It
// appears once loading has taken a moment, and is erased at the end, or on an interrupt. With
// --json, or anything but a terminal, nothing is written.
//
// It counts as RunWithCleanup, which does not nest.
class LoadDisplay {
 public:
  explicit LoadDisplay(const Arguments& arguments);
  ~LoadDisplay();
  LoadDisplay(const LoadDisplay&) = delete;
  LoadDisplay& operator=(const LoadDisplay&) = delete;

 private:
  void Show(const Cancellation& interrupted);

  const internal::LoadWatch watch_;
  Progress terminal_;
  absl::Notification ended_;
  std::thread thread_;
};

// The line for a load that has taken `elapsed` so far.
std::string DescribeLoad(const internal::LoadProgress& progress, absl::Duration elapsed);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_LOAD_DISPLAY_H_
