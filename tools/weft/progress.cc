#include "tools/weft/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

constexpr absl::Duration kBetweenRedraws = absl::Milliseconds(100);
constexpr absl::Duration kBetweenPlainLines = absl::Seconds(30);
constexpr char kEraseLine[] = "\r\x1b[K";

bool IsTerminal(std::FILE* stream) {
  // mpirun gives its ranks a terminal, even when its own output goes to a file.
  if (std::getenv("OMPI_COMM_WORLD_RANK") != nullptr) return false;
  const char* kind = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t ColumnsOf(std::FILE* terminal) {
  winsize size{};
  return ioctl(fileno(terminal), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::FILE* stream)
    : stream_(stream), is_terminal_(IsTerminal(stream)), last_written_(absl::Now()) {}

void Progress::Update(const Status& status) {
  const absl::Duration silence = absl::Now() - last_written_;
  if (is_terminal_ ? is_drawn_ && silence < kBetweenRedraws : silence < kBetweenPlainLines) return;
  const std::string line =
      absl::StrFormat("epoch %d/%d  batch %d/%d  loss %.4g  %.0f samples/s  %s left", status.epoch,
                      status.epochs, status.batch, status.batches, status.loss,
                      status.samples_per_second, FormatTimeLeft(status.left));
  is_terminal_ ? Redraw(line) : Say(line);
}

void Progress::Redraw(std::string_view line) {
  // A line that wrapped could not be erased.
  Write(kEraseLine + std::string(line.substr(0, ColumnsOf(stream_) - 1)));
  is_drawn_ = true;
}

void Progress::Say(std::string_view line) {
  Erase();
  Write(Printable(line) + "\n");
}

void Progress::Erase() {
  if (std::exchange(is_drawn_, false)) Write(kEraseLine);
}

// The work is worth more than its log, so a failure to write is ignored.
void Progress::Write(const std::string& text) {
  std::fputs(text.c_str(), stream_);
  std::fflush(stream_);
  last_written_ = absl::Now();
}

std::string FormatTimeLeft(absl::Duration left) {
  const int64_t seconds = absl::ToInt64Seconds(absl::Ceil(left, absl::Seconds(1)));
  if (seconds < 60) return absl::StrFormat("%ds", seconds);
  if (seconds < 3600) return absl::StrFormat("%dm%02ds", seconds / 60, seconds % 60);
  return absl::StrFormat("%dh%02dm", seconds / 3600, seconds / 60 % 60);
}

}  // namespace weft::cli
