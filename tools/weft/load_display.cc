#include "tools/weft/load_display.h"

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/base/units.h"
#include "tools/weft/interrupt.h"

namespace weft::cli {
namespace {

// A quicker load would only flicker.
constexpr absl::Duration kMoment = absl::Milliseconds(500);
constexpr absl::Duration kBetweenRedraws = absl::Milliseconds(100);
constexpr uint64_t kBarWidth = 20;

// Nothing unless the part is under way.
std::optional<std::string> Bar(std::string_view doing, const internal::LoadProgress::Part& part) {
  const uint64_t done = part.done;
  const uint64_t total = part.total;
  if (done >= total) return std::nullopt;
  std::string bar(kBarWidth * done / total, '#');
  bar.resize(kBarWidth, '.');
  return absl::StrFormat("%s weights  [%s] %2d%%  %s of %s", doing, bar, 100 * done / total,
                         FormatBytes(done), FormatBytes(total));
}

}  // namespace

std::string DescribeLoad(const internal::LoadProgress& progress, absl::Duration elapsed) {
  std::optional<std::string> line = Bar("checking", progress.compared);
  if (!line) line = Bar("sending", progress.streamed);
  if (!line) {
    // The rest happens inside the workers, which say nothing until they are ready.
    const uint64_t weights = progress.weights;
    line = weights == 0 ? "loading the model"
                        : absl::StrCat("loading ", FormatBytes(weights), " of weights");
  }
  return absl::StrCat(*line, "  ", FormatTimeLeft(elapsed));
}

LoadDisplay::LoadDisplay(const Arguments& arguments) : terminal_(stderr) {
  if (arguments.json || !terminal_.is_terminal()) return;
  thread_ = std::thread([this] {
    RunWithCleanup([this](const Cancellation& interrupted) {
      Show(interrupted);
      return absl::OkStatus();
    }).IgnoreError();  // An interrupt came first, and is ending the process.
  });
}

LoadDisplay::~LoadDisplay() {
  ended_.Notify();
  if (thread_.joinable()) thread_.join();
}

void LoadDisplay::Show(const Cancellation& interrupted) {
  const absl::Time start = absl::Now();
  while (!ended_.WaitForNotificationWithTimeout(kBetweenRedraws) && !interrupted.is_cancelled()) {
    const absl::Duration elapsed = absl::Now() - start;
    if (elapsed >= kMoment) terminal_.Redraw(DescribeLoad(watch_.progress(), elapsed));
  }
  terminal_.Erase();
}

}  // namespace weft::cli
