#include "core/comm/host.h"

#include <deque>
#include <mutex>
#include <utility>

#include "core/base/status.h"
#include "core/comm/member.h"
#include "core/comm/runtime.h"

namespace weft::comm {
namespace {

constexpr size_t kGroupIdSize = 16;
// A member that calls just after a Group's end is told the cause, and not that it is a stranger.
constexpr size_t kRememberedEnds = 64;

// The table of Groups, over the Runtime that they share.
class HostImpl final : public Host {
 public:
  explicit HostImpl(HostOptions options)
      : on_invited_(std::move(options.on_invited)),
        runtime_(std::move(options), [this](const auto& connection, const Hello& hello) {
          return Greet(connection, hello);
        }) {}

  ~HostImpl() override {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    const auto members = members_;
    lock.unlock();
    for (const auto& [id, member] : members) {
      member->End(absl::UnavailableError(member->Describe(member->rank()) + " shut down"))
          .IgnoreError();
    }
  }

  absl::Status Start() { return runtime_.Start(); }

  const std::string& address() const override { return runtime_.address(); }

  Future<std::shared_ptr<Group>> FormGroup(GroupOptions options, HandlerFactory handler) override {
    absl::StatusOr<std::shared_ptr<Member>> client = MakeClient(std::move(options));
    if (!client.ok()) return Future<std::shared_ptr<Group>>(client.status());
    (*client)->MakeHandler(handler);
    return (*client)->InviteWorkers();
  }

  std::weak_ptr<internal::Driver> driver() override { return DriverOf(runtime_.lease()); }

 private:
  absl::StatusOr<std::shared_ptr<Member>> MakeClient(GroupOptions options) {
    WEFT_ASSIGN_OR_RETURN(options, CheckOptions(std::move(options)));
    for (const std::string& name : options.transports) {
      if (runtime_.LacksGpuFor(name)) continue;  // The workers may have GPUs.
      const absl::Status status = runtime_.Load(name).status();
      if (absl::IsNotFound(status)) return InvalidArgument(status.message());
      WEFT_RETURN_IF_ERROR(Annotate(status, absl::StrCat("cannot use the transport ", name)));
    }
    const int rank = static_cast<int>(options.addresses.size());
    return AddMember(RandomBytes(kGroupIdSize), rank, std::move(options));
  }

  absl::StatusOr<std::shared_ptr<Member>> AddMember(const std::string& id, int rank,
                                                    GroupOptions options) {
    std::lock_guard lock(mutex_);
    if (stopping_) return absl::UnavailableError("it is shutting down");
    if (const auto entry = members_.find(id); entry != members_.end()) {
      const Member& member = *entry->second;
      return InvalidArgument("it is the same process as ", member.Describe(member.rank()),
                             "; name each worker once");
    }
    if (const size_t limit = runtime_.options().max_groups; members_.size() >= limit) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "it already serves ", limit, " groups, which is the limit; close some of its clients"));
    }
    return members_[id] =
               Member::Create(runtime_.lease(), id, rank, std::move(options),
                              [this, id](const absl::Status& cause) { OnEnd(id, cause); });
  }

  void OnEnd(const std::string& id, const absl::Status& cause) {
    std::lock_guard lock(mutex_);
    members_.erase(id);
    ends_.emplace_back(id, cause);
    if (ends_.size() > kRememberedEnds) ends_.pop_front();
  }

  absl::StatusOr<Connection::Admission> Greet(const std::shared_ptr<Connection>& connection,
                                              const Hello& hello) {
    if (hello.group.size() != kGroupIdSize) return InvalidArgument("the group's id is malformed");
    std::unique_lock lock(mutex_);
    for (const auto& [id, cause] : ends_) {
      if (id == hello.group) return Connection::Admission{.ended = cause};
    }
    const auto entry = members_.find(hello.group);
    const std::shared_ptr<Member> member = entry == members_.end() ? nullptr : entry->second;
    lock.unlock();

    if (hello.invitation) return Join(connection, hello);
    if (hello.incarnation != runtime_.incarnation()) {
      return absl::UnavailableError("it has restarted since the group was formed");
    }
    if (member == nullptr) return absl::UnavailableError("it has left the group");
    // Only an invitation makes a caller the client.
    if (std::cmp_not_equal(hello.to, member->rank()) ||
        std::cmp_greater_equal(hello.from, member->size() - 1) ||
        member->rank() == member->size() - 1) {
      return InvalidArgument("it is ", member->Describe(member->rank()),
                             ", but was called as rank ", hello.to, " by rank ", hello.from);
    }
    return member->Admit(connection, static_cast<int>(hello.from));
  }

  absl::StatusOr<Connection::Admission> Join(const std::shared_ptr<Connection>& connection,
                                             const Hello& hello) {
    if (!on_invited_) return absl::PermissionDeniedError("it does not join groups");
    WEFT_ASSIGN_OR_RETURN(GroupOptions options, CheckOptions(*hello.invitation));
    if (hello.from != options.addresses.size() || hello.to >= hello.from) {
      return InvalidArgument("the invitation's ranks do not fit its list of workers");
    }
    WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<Member> member,
                          AddMember(hello.group, static_cast<int>(hello.to), std::move(options)));
    member->MakeHandler(on_invited_);
    return member->Admit(connection, static_cast<int>(hello.from));
  }

  const HandlerFactory on_invited_;

  std::mutex mutex_;
  bool stopping_ = false;
  std::map<std::string, std::shared_ptr<Member>> members_;
  std::deque<std::pair<std::string, absl::Status>> ends_;

  Runtime runtime_;  // Last: its destructor waits for all that uses the rest.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Host>> Host::Create(HostOptions options) {
  if (options.registry == nullptr) options.registry = TransportRegistry::Default();
  auto host = std::make_unique<HostImpl>(std::move(options));
  WEFT_RETURN_IF_ERROR(host->Start());
  return host;
}

}  // namespace weft::comm
