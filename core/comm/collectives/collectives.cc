#include "core/comm/collectives/collectives.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/escaping.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "core/comm/collectives/exchange.h"
#include "core/comm/device_team.h"
#include "core/tensor/device_copy.h"

namespace weft::comm {
namespace {

using enum CollectiveKind;
using Stance = Ballot::Stance;

constexpr uint32_t kIndexLimit = 1 << 23;
// Pinned memory is scarce, and transfers need it too.
constexpr size_t kMostPinnedBytes = 4 * kMiB;
// Unmapping a smaller block costs less than waking a thread to do it.
constexpr size_t kSlowToFree = kMiB;

// This member's place in the call. An error here is one that no peer can be told of.
absl::StatusOr<int> FindPosition(const Group& group, const CollectiveCall& call) {
  if (call.index >= kIndexLimit) {
    return InvalidArgument("a step may have ", kIndexLimit, " collectives, so none is number ",
                           call.index);
  }
  absl::InlinedVector<int, 16> sorted(call.ranks.begin(), call.ranks.end());
  std::ranges::sort(sorted);
  const auto self = std::ranges::find(call.ranks, group.rank());
  if (self == call.ranks.end() || sorted.front() < 0 || sorted.back() >= group.size() ||
      std::ranges::adjacent_find(sorted) != sorted.end()) {
    return InvalidArgument("a collective's ranks are ", DescribeRanks(call),
                           ", but they must be distinct, lie between 0 and ", group.size() - 1,
                           ", and include the caller's, which is ", group.rank());
  }
  return static_cast<int>(self - call.ranks.begin());
}

absl::StatusOr<Shape> OutputShape(const CollectiveCall& call, int position) {
  const auto ranks = static_cast<int>(call.ranks.size());
  Shape shape = call.input.shape();
  if (call.kind == kAllGather) shape.insert(shape.begin(), ranks);
  if (call.kind != kReduceScatter && call.kind != kAllToAll) return shape;
  if (shape.empty()) return InvalidArgument("a scalar has no rows to share out");
  if (call.kind == kAllToAll && shape[0] % ranks != 0) {
    return InvalidArgument(shape[0], " rows do not make ", ranks, " equal blocks");
  }
  if (call.kind == kReduceScatter) shape[0] = ShareOf(shape[0], position, ranks).count;
  return shape;
}

bool IsSameMemory(const Tensor& a, const Tensor& b) {
  return a.data() == b.data() && a.byte_size() == b.byte_size() && a.device() == b.device();
}

bool Overlap(const Tensor& a, const Tensor& b) {
  const std::less<const std::byte*> before;
  return a.device() == b.device() && a.size() > 0 && b.size() > 0 &&
         before(a.data(), b.data() + b.byte_size()) && before(b.data(), a.data() + a.byte_size());
}

// One rank's call: it checks and allocates, and then takes the tensors to the DeviceTeam or to an
// Exchange on the host. Its steps follow one another, so it needs no lock.
class Collective : public std::enable_shared_from_this<Collective> {
 public:
  Collective(std::shared_ptr<Group> group, CollectiveCall call, int position, RecvCallback done)
      : group_(std::move(group)),
        call_(std::move(call)),
        position_(position),
        done_(std::move(done)) {}

  void Start() {
    if (!call_.refusal.ok()) return Vote(Stance::kRefuses, call_.refusal);
    if (absl::Status status = Prepare(); !status.ok()) return Vote(Stance::kUnable, status);
    if (FindTeam()) return Vote(Stance::kOnDevice);
    Stage();
  }

 private:
  Allocator& host_allocator() const {
    return call_.allocator ? *call_.allocator : SystemAllocator();
  }
  bool is_root() const { return position_ == call_.root; }

  absl::Status CheckMemory(const Tensor& tensor, std::string_view role) const {
    const Device* device = tensor.device();
    if (device == nullptr) return absl::OkStatus();
    if (device == group_->device().get()) return device->status();
    return InvalidArgument("its ", role, " is on ", device->info().name,
                           ", which is not its group's device");
  }

  absl::Status Prepare() {
    const Tensor& input = call_.input;
    Tensor& output = call_.output;
    if (call_.kind == kBarrier) {
      output = {};
      return absl::OkStatus();
    }
    if (call_.kind > kBarrier || call_.reduction > Reduction::kProduct) {
      return InvalidArgument("there is no such operation");
    }
    if (!input) return InvalidArgument("it has no input");
    if (HasRoot(call_.kind) && (call_.root < 0 || call_.root >= std::ssize(call_.ranks))) {
      return InvalidArgument("the root must lie between 0 and ", call_.ranks.size() - 1);
    }
    if (Combines(call_.kind) && call_.reduction == Reduction::kMean &&
        input.dtype() == DType::kBool) {
      return InvalidArgument("bools have no mean; convert them to numbers first");
    }
    WEFT_RETURN_IF_ERROR(CheckMemory(input, "input"));
    WEFT_ASSIGN_OR_RETURN(Shape shape, OutputShape(call_, position_));

    if (call_.kind == kReduce && !is_root()) output = input;
    if (!output) {
      Allocator& allocator = input.device() != nullptr ? *input.device() : host_allocator();
      WEFT_ASSIGN_OR_RETURN(output, Tensor::Allocate(input.dtype(), shape, allocator));
    }
    WEFT_RETURN_IF_ERROR(CheckMemory(output, "output"));
    if (output.dtype() != input.dtype() || output.shape() != shape) {
      return InvalidArgument("its output is ", output.type_string(), ", but the result is ",
                             FormatType(input.dtype(), shape));
    }
    const bool in_place = IsSameMemory(input, output);
    if (!in_place && Overlap(input, output)) {
      return InvalidArgument("its output overlaps its input, but is not the same tensor");
    }
    reads_ = call_.kind != kBroadcast || is_root();
    writes_ = call_.kind == kReduce ? is_root() : call_.kind != kBroadcast || !reads_ || !in_place;
    if (writes_ && output.storage()->access() != Storage::Access::kWritable) {
      return InvalidArgument("its output is read-only");
    }
    return absl::OkStatus();
  }

  DeviceTeam::Call TeamCall() const {
    using Native = plugin::Collective;
    static_assert(static_cast<int>(kAllToAll) == static_cast<int>(Native::Kind::kAllToAll));
    static_assert(static_cast<int>(Reduction::kProduct) ==
                  static_cast<int>(Native::Reduction::kProduct));
    return {.step = call_.step,
            .index = call_.index,
            .kind = static_cast<Native::Kind>(call_.kind),
            .reduction = static_cast<Native::Reduction>(Combines(call_.kind) ? call_.reduction
                                                                             : Reduction{}),
            .root = HasRoot(call_.kind) ? call_.root : 0,
            .input = reads_ ? call_.input : Tensor(),
            .output = call_.kind != kReduce || is_root() ? call_.output : Tensor()};
  }

  bool FindTeam() {
    const Tensor& input = call_.input;
    if (call_.output.device() == nullptr || (reads_ && input.device() == nullptr)) return false;
    // A team's shares are equal.
    if (input.size() == 0 ||
        (call_.kind == kReduceScatter && input.dim(0) % std::ssize(call_.ranks) != 0)) {
      return false;
    }
    team_ = group_->device_team();
    return team_ != nullptr && team_->ranks() == call_.ranks && team_->Supports(TeamCall());
  }

  absl::StatusOr<Tensor> HostTwin(const Tensor& tensor) const {
    if (tensor.byte_size() <= kMostPinnedBytes) {
      auto pinned = Tensor::Allocate(tensor.dtype(), tensor.shape(), tensor.device()->staging());
      if (pinned.ok()) return pinned;
    }
    return Tensor::Allocate(tensor.dtype(), tensor.shape(), host_allocator());
  }

  absl::Status FindHostTensors() {
    const Tensor& input = call_.input;
    const Tensor& output = call_.output;
    if (reads_) {
      WEFT_ASSIGN_OR_RETURN(host_input_, input.device() ? HostTwin(input) : input);
    }
    if (!writes_) return absl::OkStatus();
    const bool share_twin = reads_ && input.device() && input.shape() == output.shape();
    WEFT_ASSIGN_OR_RETURN(host_output_, !output.device() ? output
                                        : share_twin     ? host_input_
                                                         : HostTwin(output));
    return absl::OkStatus();
  }

  // Votes for the host, once the input is there.
  void Stage() {
    is_staged_ = true;
    if (absl::Status status = FindHostTensors(); !status.ok()) return Vote(Stance::kUnable, status);
    if (!reads_ || call_.input.device() == nullptr) return Vote(Stance::kOnHost);
    CopyAcross(call_.input, host_input_, [self = shared_from_this()](absl::StatusOr<Tensor> copy) {
      if (copy.ok()) *copy = {};
      self->Vote(copy.ok() ? Stance::kOnHost : Stance::kUnable, copy.status());
    });
  }

  void Vote(Stance stance, absl::Status objection = {}) {
    Exchange::Setup setup{.group = group_,
                          .call = call_,
                          .position = position_,
                          .is_second = std::exchange(has_voted_, true),
                          .stance = stance,
                          .objection = std::move(objection)};
    if (stance == Stance::kOnHost) {
      setup.schedule = Schedule(call_);
      setup.input = host_input_;
      setup.output = host_output_;
    }
    Exchange::Start(std::move(setup), std::bind_front(&Collective::OnVerdict, shared_from_this()));
  }

  void OnVerdict(const absl::StatusOr<Verdict>& verdict) {
    if (!verdict.ok()) return Finish(verdict.status());
    switch (*verdict) {
      case Verdict::kSplit:  // Not all can use the team, so all vote again, for the host.
        return is_staged_ ? Vote(Stance::kOnHost) : Stage();
      case Verdict::kOnDevice:
        return team_->Run(TeamCall(), std::bind_front(&Collective::Finish, shared_from_this()));
      case Verdict::kOnHost:
        if (!writes_ || call_.output.device() == nullptr) return Finish(absl::OkStatus());
        return CopyAcross(host_output_, call_.output,
                          [self = shared_from_this()](absl::StatusOr<Tensor> copy) {
                            if (copy.ok()) *copy = {};
                            self->Finish(copy.status());
                          });
    }
  }

  // Drops `tensor`, off this thread if its deleter may be slow.
  void Discard(Tensor tensor) const {
    const StorageRef& storage = tensor.storage();
    if (!storage || !storage.is_unique() || tensor.device() != nullptr) return;
    // Read-only memory is someone else's, and so is its deleter.
    if (storage->access() == Storage::Access::kReadOnly || storage->size() >= kSlowToFree) {
      group_->Defer([tensor = std::move(tensor)] {});
    }
  }

  // Adds to the error for a lost member what this one was waiting for.
  absl::Status Interrupted(const absl::Status& loss) {
    call_.label = absl::Utf8SafeCEscape(call_.label);
    return {loss.code(), absl::StrCat(loss.message(), "; ", group_->Describe(group_->rank()),
                                      " was waiting in ", DescribeTerms(call_))};
  }

  void Finish(absl::Status status) {
    // A rank on its own has sent nothing that could have failed.
    if (call_.ranks.size() == 1) status.Update(group_->status());
    if (absl::IsUnavailable(status) && status == group_->status()) status = Interrupted(status);
    for (Tensor* tensor : {&host_input_, &host_output_, &call_.input}) {
      Discard(std::exchange(*tensor, {}));
    }
    RecvCallback done = std::exchange(done_, nullptr);
    if (status.ok()) return done(std::exchange(call_.output, {}));
    Discard(std::exchange(call_.output, {}));
    done(std::move(status));
  }

  const std::shared_ptr<Group> group_;
  CollectiveCall call_;
  const int position_;
  RecvCallback done_;

  bool reads_ = false;   // The input's elements.
  bool writes_ = false;  // The output's.
  bool is_staged_ = false;
  bool has_voted_ = false;
  std::shared_ptr<DeviceTeam> team_;
  // The call's own tensors, or twins of those that are on the GPU.
  Tensor host_input_;
  Tensor host_output_;
};

}  // namespace

void RunCollective(std::shared_ptr<Group> group, CollectiveCall call, RecvCallback done) {
  const absl::StatusOr<int> position = FindPosition(*group, call);
  if (!position.ok()) return done(position.status());
  std::make_shared<Collective>(std::move(group), std::move(call), *position, std::move(done))
      ->Start();
}

}  // namespace weft::comm
