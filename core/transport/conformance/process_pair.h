#ifndef CORE_TRANSPORT_CONFORMANCE_PROCESS_PAIR_H_
#define CORE_TRANSPORT_CONFORMANCE_PROCESS_PAIR_H_

#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/transport/conformance/subject.h"

namespace weft::conformance {

class Child;
class Scorecard;

// Runs cases between two child processes. Only they load the plugin, so whatever it does, this
// process gets a result in bounded time. They serve case after case, and are replaced after a
// failure. Use it from one thread.
class ProcessPair {
 public:
  struct Options {
    // A program that calls ServeSide, and its arguments.
    std::vector<std::string> command;
    // For each side: "simulated", a name for its DeviceOpener, or empty for host memory.
    std::array<std::string, 2> devices;
    // For each side: "NAME=VALUE".
    std::array<std::vector<std::string>, 2> variables;
  };

  // The subject's `transport` is a plugin's file, if it holds a "/" or ends in ".so", or else the
  // name of an installed one. Its `registry` and `open_device` are not used.
  //
  // The error is InvalidArgument or NotFound if the plugin cannot be tested here as asked.
  static absl::StatusOr<std::unique_ptr<ProcessPair>> Start(Subject subject, Options options);
  ~ProcessPair();

  const std::string& transport() const { return transport_; }
  const std::string& path() const { return path_; }

  // After the last case, the processes must exit cleanly too.
  CaseResult Run(std::string_view name, bool is_last);

 private:
  ProcessPair(Subject subject, Options options);
  absl::Status FindPlugin();
  absl::Status StartSides();
  absl::Status AwaitLoad(int side);
  // Returns whether both sides live on.
  bool Watch(Scorecard& card);

  const Subject subject_;
  const Options options_;
  std::string transport_;
  std::string path_;
  std::array<std::unique_ptr<Child>, 2> sides_;
};

}  // namespace weft::conformance

#endif  // CORE_TRANSPORT_CONFORMANCE_PROCESS_PAIR_H_
