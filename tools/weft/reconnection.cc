#include "tools/weft/reconnection.h"

#include <chrono>
#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/tensorweft.h"
#include "tools/weft/interrupt.h"
#include "tools/weft/text.h"

namespace weft::cli {
namespace {

constexpr absl::Duration kDefaultPatience = absl::Minutes(1);
// A dial keeps trying by itself. This paces the tries that fail at once.
constexpr absl::Duration kBetweenTries = absl::Milliseconds(250);

absl::Duration PatienceFor(const Arguments& arguments) {
  if (arguments.reconnect) return absl::Seconds(*arguments.reconnect);
  // What kills a local worker, such as a lack of memory, would most likely kill the next one too.
  if (arguments.cluster.empty()) return absl::ZeroDuration();
  return arguments.timeout.value_or(kDefaultPatience);
}

// Drops the Trainer's advice to make a new one, which is for programs.
absl::Status RootOf(const absl::Status& status) {
  constexpr std::string_view kMark = "The cause: ";
  const size_t mark = status.message().find(kMark);
  if (mark == std::string_view::npos) return status;
  return {status.code(), status.message().substr(mark + kMark.size())};
}

}  // namespace

Reconnection::Reconnection(const Arguments& arguments) : patience_(PatienceFor(arguments)) {}

absl::Status Reconnection::Recover(const absl::Status& failure, int64_t progress,
                                   absl::FunctionRef<absl::Status()> reload) {
  if (!absl::IsUnavailable(failure)) return failure;
  absl::Status cause = RootOf(failure);
  if (patience_ == absl::ZeroDuration()) return cause;
  YieldToInterrupt();
  if (std::exchange(progress_, progress) != progress) losses_ = 0;
  if (++losses_ == kMaxLossesWithoutProgress) {
    return Annotate(cause, absl::StrCat("gave up after ", losses_,
                                        " failures with no checkpoint saved between them"));
  }
  const std::string patience = absl::StrCat(absl::ToDoubleSeconds(patience_), " s");
  std::fprintf(stderr, "warning: %s\nreconnecting for up to %s\n",
               Printable(cause.message()).c_str(), patience.c_str());

  const auto start = std::chrono::steady_clock::now();
  while (true) {
    const absl::Status status = RootOf(reload());
    YieldToInterrupt();
    if (!absl::IsUnavailable(status)) return Annotate(status, "cannot resume");
    if (absl::FromChrono(std::chrono::steady_clock::now() - start) >= patience_) {
      return Annotate(status,
                      absl::StrCat("gave up reconnecting after ", patience, " (see --reconnect)"));
    }
    absl::SleepFor(kBetweenTries);
  }
}

}  // namespace weft::cli
