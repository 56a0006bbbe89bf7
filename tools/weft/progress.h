#ifndef TOOLS_WEFT_PROGRESS_H_
#define TOOLS_WEFT_PROGRESS_H_

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "absl/time/time.h"

namespace weft::cli {

// Tells people how work is going. A terminal gets one line that is redrawn, below the lines
// that stay. Anything else gets plain lines, and few of them.
class Progress {
 public:
  struct Status {
    int64_t epoch = 0;  // From 1.
    int64_t epochs = 0;
    int64_t batch = 0;  // Those done in this epoch.
    int64_t batches = 0;
    double loss = 0;
    double samples_per_second = 0;
    absl::Duration left;
  };

  explicit Progress(std::FILE* stream);
  ~Progress() { Erase(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  bool is_terminal() const { return is_terminal_; }

  // For training. Cheap enough to call at every step.
  void Update(const Status& status);

  // Replaces the line that is redrawn, which must be printable ASCII. Only for a terminal.
  void Redraw(std::string_view line);

  // Prints a line that stays.
  void Say(std::string_view line);

  // Takes the line that is redrawn off a terminal.
  void Erase();

 private:
  void Write(const std::string& text);

  std::FILE* const stream_;
  const bool is_terminal_;
  bool is_drawn_ = false;
  absl::Time last_written_;
};

// "45s", "3m05s", "2h10m".
std::string FormatTimeLeft(absl::Duration left);

}  // namespace weft::cli

#endif  // TOOLS_WEFT_PROGRESS_H_
