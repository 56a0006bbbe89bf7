#include "core/transport/conformance/suite.h"

#include <sys/socket.h>

#include <memory>
#include <thread>
#include <utility>

#include "core/transport/conformance/cases/cases.h"
#include "core/transport/conformance/messages.h"
#include "core/transport/conformance/scorecard.h"

namespace weft::conformance {
namespace {

void PlayOnThisThread(const Case& test, const Subject& subject, Role role, int socket,
                      const std::shared_ptr<Scorecard>& card) {
  Stage stage = {subject, role, socket};
  stage.referee = std::make_shared<Referee>(
      subject.timeout, [card, role](const std::string& fault) { card->Fault(role, fault); });
  if (subject.open_device) {
    absl::StatusOr<std::shared_ptr<Device>> device = subject.open_device(static_cast<int>(role));
    if (!device.ok()) {
      shutdown(socket, SHUT_RDWR);
      return card->Fault(role, device.status().message());
    }
    stage.device = *std::move(device);
  }
  card->End(role, Play(test, stage));
}

}  // namespace

std::vector<std::string> CaseNames() {
  std::vector<std::string> names;
  for (const Case& test : AllCases()) names.emplace_back(test.name);
  return names;
}

CaseResult RunOnThreads(const Subject& subject, std::string_view name) {
  const auto card = std::make_shared<Scorecard>(name);
  const Case* test = FindCase(name);
  const auto sockets = MakeSocketPair();
  if (test == nullptr || !sockets.ok()) {
    card->Fault(Role::kA, test == nullptr ? "there is no such case" : sockets.status().message());
    return card->Result();
  }
  Subject complete = subject;
  if (complete.registry == nullptr) complete.registry = TransportRegistry::Default();
  std::thread b([&] { PlayOnThisThread(*test, complete, Role::kB, sockets->second.get(), card); });
  PlayOnThisThread(*test, complete, Role::kA, sockets->first.get(), card);
  b.join();
  return card->Result();
}

}  // namespace weft::conformance
