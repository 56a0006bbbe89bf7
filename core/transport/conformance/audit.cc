#include "core/transport/conformance/audit.h"

#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/transport/sdk/marshal.h"

namespace weft::conformance {
namespace {

using plugin::abi::Read;
using Tables = std::tuple<WeftTransport, WeftBootstrap, WeftLink, WeftAllocator, WeftAdoption,
                          WeftPolling, WeftCollectives>;

static_assert(sizeof(Tables) == 8 * (18 + 5 + 2 + 4 + 3 + 4 + 6),
              "a function was added to the ABI: forward it in Create");

struct Auditor;

// What the plugin gets in place of a callback's context.
struct Token {
  static void Fire(void* self, const WeftStatus* error, const char* data, size_t size) {
    Token& token = *static_cast<Token*>(self);
    if (token.fired.exchange(true)) {
      return token.referee->Fault("the `done` of ", token.call, " fired twice");
    }
    token.callback(token.context, error, data, size);
  }

  Referee* referee;
  const char* call;
  WeftCallback callback;
  void* context;
  std::atomic<bool> fired = false;
};

struct Instance {
  Auditor* auditor;
  Tables theirs;
  Tables ours;
};

struct Auditor {
  Token* NewToken(const char* call, WeftCallback callback, void* context) {
    const std::lock_guard lock(mutex);
    return &tokens.emplace_back(referee.get(), call, callback, context);
  }
  Instance& NewInstance() {
    const std::lock_guard lock(mutex);
    return instances.emplace_back(this);
  }
  auto Enter(const char* call) {
    return absl::Cleanup([this, ticket = referee->Open(call)] { referee->Close(ticket); });
  }

  WeftPlugin ours;
  WeftPlugin theirs;
  std::shared_ptr<Referee> referee;
  std::mutex mutex;
  std::deque<Token> tokens;
  std::deque<Instance> instances;
};

template <auto kField>
struct Forwarder;

template <typename Table, typename Result, typename... Args,
          Result (*Table::*kField)(void*, Args...)>
struct Forwarder<kField> {
  static inline std::atomic<const char*> name;

  static void Install(Instance& instance, const char* call) {
    name = call;
    if (std::get<Table>(instance.theirs).*kField) std::get<Table>(instance.ours).*kField = &Call;
  }

  static Result Call(void* self, Args... args) {
    Instance& instance = *static_cast<Instance*>(self);
    std::tuple<void*, Args...> all(std::get<WeftTransport>(instance.theirs).self, args...);
    if constexpr ((std::is_same_v<Args, WeftCallback> || ...)) {
      void*& context = std::get<sizeof...(Args)>(all);
      context = instance.auditor->NewToken(
          name, std::exchange(std::get<WeftCallback>(all), &Token::Fire), context);
    }
    const auto inside = instance.auditor->Enter(name);
    return std::apply(std::get<Table>(instance.theirs).*kField, all);
  }
};

template <typename Table>
void AddCapability(Instance& instance, const Table* WeftTransport::* field) {
  const Table* theirs = std::get<WeftTransport>(instance.theirs).*field;
  if (theirs == nullptr) return;
  std::get<Table>(instance.theirs) = Read(theirs);
  std::get<Table>(instance.ours).struct_size = sizeof(Table);
  std::get<WeftTransport>(instance.ours).*field = &std::get<Table>(instance.ours);
}

const WeftTransport* Create(void* self, const WeftEnvironment* environment, WeftCallback reply,
                            void* context) {
  Auditor& auditor = *static_cast<Auditor*>(self);
  const auto inside = auditor.Enter("the factory");
  const WeftTransport* made = auditor.theirs.create(auditor.theirs.self, environment, &Token::Fire,
                                                    auditor.NewToken("create", reply, context));
  if (made == nullptr) return nullptr;

  Instance& i = auditor.NewInstance();
  std::get<WeftTransport>(i.theirs) = Read(made);
  std::get<WeftTransport>(i.ours) = {sizeof(WeftTransport), &i};
  AddCapability(i, &WeftTransport::bootstrap);
  AddCapability(i, &WeftTransport::link);
  AddCapability(i, &WeftTransport::allocator);
  AddCapability(i, &WeftTransport::adoption);
  AddCapability(i, &WeftTransport::polling);
  AddCapability(i, &WeftTransport::collectives);

  Forwarder<&WeftTransport::destroy>::Install(i, "the destructor");
  Forwarder<&WeftTransport::endpoint>::Install(i, "endpoint");
  Forwarder<&WeftTransport::connect>::Install(i, "Connect");
  Forwarder<&WeftTransport::transport_options_from_tensor>::Install(i,
                                                                    "TransportOptionsFromTensor");
  Forwarder<&WeftTransport::tensor_from_transport_options>::Install(i,
                                                                    "TensorFromTransportOptions");
  Forwarder<&WeftTransport::release>::Install(i, "Release");
  Forwarder<&WeftTransport::disconnect>::Install(i, "Disconnect");
  Forwarder<&WeftTransport::moves>::Install(i, "Moves");
  Forwarder<&WeftTransport::on_twin_message>::Install(i, "OnTwinMessage");
  Forwarder<&WeftTransport::on_arena_destroyed>::Install(i, "OnArenaDestroyed");
  Forwarder<&WeftBootstrap::listen>::Install(i, "Listen");
  Forwarder<&WeftBootstrap::dial>::Install(i, "Dial");
  Forwarder<&WeftBootstrap::send_control>::Install(i, "SendControl");
  Forwarder<&WeftBootstrap::hang_up>::Install(i, "HangUp");
  Forwarder<&WeftLink::send_message>::Install(i, "SendMessage");
  Forwarder<&WeftAllocator::allocate>::Install(i, "Allocate");
  Forwarder<&WeftAllocator::free_block>::Install(i, "Free");
  Forwarder<&WeftAllocator::trim>::Install(i, "Trim");
  Forwarder<&WeftAdoption::adopt>::Install(i, "Adopt");
  Forwarder<&WeftAdoption::end_adoption>::Install(i, "EndAdoption");
  Forwarder<&WeftPolling::progress>::Install(i, "Progress");
  Forwarder<&WeftPolling::arm>::Install(i, "Arm");
  Forwarder<&WeftPolling::descriptor>::Install(i, "descriptor");
  Forwarder<&WeftCollectives::join>::Install(i, "Join");
  Forwarder<&WeftCollectives::supports>::Install(i, "Supports");
  Forwarder<&WeftCollectives::run>::Install(i, "Run");
  Forwarder<&WeftCollectives::cancel>::Install(i, "Cancel");
  Forwarder<&WeftCollectives::leave>::Install(i, "Leave");
  return &std::get<WeftTransport>(i.ours);
}

}  // namespace

const WeftPlugin* Audit(const WeftPlugin& plugin, std::shared_ptr<Referee> referee) {
  auto* auditor = new Auditor{plugin, plugin, std::move(referee)};
  auditor->ours.struct_size = sizeof(WeftPlugin);
  auditor->ours.self = auditor;
  auditor->ours.create = &Create;
  return &auditor->ours;
}

}  // namespace weft::conformance
