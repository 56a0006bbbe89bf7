#include "core/comm/collectives/test_ranks.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

namespace weft::comm {
namespace {

using enum CollectiveKind;

Tensor New(DType dtype, Shape shape) { return Tensor::Allocate(dtype, std::move(shape)).value(); }

template <typename T, typename Wide>
Tensor Combination(const Calls& calls) {
  Tensor result = calls[0].input.Clone().value();
  for (int64_t i = 0; i < result.size(); ++i) {
    Wide total = result.data<T>()[i];
    for (size_t rank = 1; rank < calls.size(); ++rank) {
      const Wide value = calls[rank].input.data<T>()[i];
      total = calls[0].reduction == Reduction::kMin       ? std::min(total, value)
              : calls[0].reduction == Reduction::kMax     ? std::max(total, value)
              : calls[0].reduction == Reduction::kProduct ? total * value
                                                          : total + value;
    }
    if (calls[0].reduction == Reduction::kMean) total /= static_cast<Wide>(calls.size());
    result.mutable_data<T>()[i] = static_cast<T>(total);
  }
  return result;
}

Tensor Rows(const Tensor& tensor, int64_t first, int64_t count) {
  Shape shape = tensor.shape();
  shape[0] = 1;
  const int64_t row = NumElements(shape);
  shape[0] = count;
  return tensor.View(shape, first * row);
}

Tensor Join(const std::vector<Tensor>& parts, Shape shape) {
  Tensor whole = New(parts[0].dtype(), std::move(shape));
  std::byte* next = whole.mutable_data();
  for (const Tensor& part : parts) next = std::ranges::copy(part.bytes(), next).out;
  return whole;
}

}  // namespace

Tensor RandomTensor(DType dtype, const Shape& shape, uint64_t seed) {
  Tensor tensor = New(dtype, shape);
  std::minstd_rand random(seed + 1);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (dtype == DType::kFloat32) {
      tensor.mutable_data<float>()[i] = (static_cast<float>(random()) / 1e9F) - 1;
    } else {
      tensor.mutable_data<uint8_t>()[i] = random() >> 8;
    }
  }
  return tensor;
}

std::vector<Tensor> Reference(const Calls& calls) {
  const CollectiveCall& call = calls[0];
  const auto ranks = std::ssize(calls);
  std::vector<Tensor> inputs;
  for (const CollectiveCall& each : calls) inputs.push_back(each.input.Clone().value());
  Shape shape = call.input.shape();
  if (call.kind == kBroadcast) return std::vector(ranks, inputs[call.root]);
  if (call.kind == kAllGather) {
    shape.insert(shape.begin(), ranks);
    return std::vector(ranks, Join(inputs, shape));
  }
  std::vector<Tensor> results;
  if (call.kind == kAllToAll) {
    const int64_t block = shape[0] / ranks;
    for (int to = 0; to < ranks; ++to) {
      std::vector<Tensor> blocks;
      for (const Tensor& input : inputs) blocks.push_back(Rows(input, to * block, block));
      results.push_back(Join(blocks, shape));
    }
    return results;
  }
  const Tensor all = call.input.dtype() == DType::kFloat32 ? Combination<float, float>(calls)
                                                           : Combination<uint8_t, uint64_t>(calls);
  for (int64_t to = 0, first = 0; to < ranks; ++to) {
    if (call.kind == kReduceScatter) {
      const int64_t count = (shape[0] + ranks - 1 - to) / ranks;
      results.push_back(Rows(all, std::exchange(first, first + count), count));
    } else {
      results.push_back(call.kind == kAllReduce || to == call.root ? all : inputs[to]);
    }
  }
  return results;
}

::testing::AssertionResult HaveBits(const Results& results, const std::vector<Tensor>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const absl::StatusOr<Tensor>& result = results.at(i);
    if (!result.ok()) return testing::IsOk(result) << ", at position " << i;
    if (result->type_string() != expected[i].type_string() ||
        std::memcmp(result->data(), expected[i].data(), result->byte_size()) != 0) {
      return ::testing::AssertionFailure()
             << "position " << i << " got a wrong " << result->type_string() << " for "
             << expected[i].type_string();
    }
  }
  return ::testing::AssertionSuccess();
}

void SpyGroup::Lend(int to, Key key, Tensor tensor, DoneCallback done) {
  ++loans;
  const int64_t size = tensor.byte_size();
  const int64_t lent = bytes_lent_ += size;
  if (lent > most_bytes_lent) most_bytes_lent = lent;
  real_.Lend(to, key, std::move(tensor),
             [this, size, done = std::move(done)](absl::Status status) mutable {
               bytes_lent_ -= size;
               done(std::move(status));
             });
}

void SpyGroup::Recv(int from, Key key, RecvOptions options, RecvCallback done) {
  const int number = receives++;
  if (before_recv) before_recv(number);
  real_.Recv(from, key, std::move(options), std::move(done));
}

void SpyGroup::Defer(absl::AnyInvocable<void()> work) {
  ++deferrals;
  real_.Defer(std::move(work));
}

TestRanks::TestRanks(int size, const std::string& transport, int window, bool may_leave)
    : size_(size),
      cluster_(std::max(size - 1, 1), {.bootstrap = transport == "grpc" ? "grpc" : "inproc"}) {
  GroupOptions options = cluster_.Options({transport});
  options.window = window;
  options.may_leave = may_leave;
  members_ = cluster_.Form(options).value();
  for (const auto& member : members_)
    groups_.push_back(std::make_shared<SpyGroup>(member->group()));
}

Calls TestRanks::Make(CollectiveKind kind, const Shape& shape, DType dtype,
                      std::vector<int> ranks) {
  if (ranks.empty()) {
    ranks.resize(size_);
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  const int root = static_cast<int>(ranks.size()) - 1;
  Calls calls(ranks.size(), {.kind = kind, .root = root, .ranks = ranks, .step = ++step_});
  for (size_t i = 0; kind != kBarrier && i < calls.size(); ++i) {
    calls[i].input = RandomTensor(dtype, shape, (step_ * 100) + i);
  }
  return calls;
}

Future<Tensor> TestRanks::Start(int rank, CollectiveCall call) const {
  Promise<Tensor> promise;
  Future<Tensor> future = promise.future();
  RunCollective(groups_[rank], std::move(call), std::move(promise));
  return future;
}

Results TestRanks::Run(const Calls& calls) const {
  std::vector<Future<Tensor>> futures;
  for (size_t i = 0; i < calls.size(); ++i) futures.push_back(Start(calls[0].ranks[i], calls[i]));
  Results results;
  for (const Future<Tensor>& future : futures) results.push_back(Get(future));
  return results;
}

::testing::AssertionResult TestRanks::MatchReference(const Calls& calls) const {
  const std::vector<Tensor> expected = Reference(calls);
  return HaveBits(Run(calls), expected);
}

::testing::AssertionResult TestRanks::StillWork(std::vector<int> ranks) {
  const bool unpinned = testing::Eventually([&] {
    return std::ranges::all_of(members_, [](const auto& member) { return member->pins() == 0; });
  });
  if (!unpinned) return ::testing::AssertionFailure() << "a pin is left";
  return MatchReference(Make(kAllReduce, {300'001}, DType::kFloat32, std::move(ranks)));
}

}  // namespace weft::comm
