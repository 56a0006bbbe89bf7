// A worker against a client that writes its own requests: past the limits, malformed, or random.

#include <random>

#include "core/base/testing.h"
#include "core/base/units.h"
#include "core/comm/test_cluster.h"
#include "core/graph/graph_codec.h"
#include "core/session/default_kernels.h"
#include "core/session/server/service.h"
#include "core/training/context_message.h"
#include "core/transport/registry.h"

namespace weft::internal {
namespace {

using protocol::Request;

// y = Relu(Transpose(x) @ w + w) for a float32 [2,2].
Graph SmallGraph() {
  Graph graph;
  const Tensor w = Tensor::Of<float>({2, 2}, {1, 0, 0, -1});
  const std::vector<Dim> shape = {2, 2};
  graph.inputs = {graph.AddValue({{"x", DType::kFloat32, shape}})};
  graph.AddValue({{"w", DType::kFloat32, shape}, Weight::Of(w)});
  const auto add = [&](const char* op, std::vector<ValueId> inputs, Attributes attributes = {}) {
    graph.outputs = {graph.AddValue({{"", DType::kFloat32, shape}})};
    graph.nodes.push_back(
        {"", op, "", 21, std::move(inputs), graph.outputs, std::move(attributes)});
    return graph.outputs[0];
  };
  const ValueId turned = add("Transpose", {0}, {{"perm", std::vector<int64_t>{1, 0}}});
  add("Relu", {add("Add", {add("MatMul", {turned, 1}), 1})});
  return graph;
}

Request Prepare(uint64_t program, const std::string& graph = EncodeGraph(SmallGraph())) {
  Request request;
  request.mutable_prepare()->set_program(program);
  request.mutable_prepare()->set_graph(graph);
  request.mutable_prepare()->add_stage_ranks(0);
  return request;
}

Request Compile(uint64_t program) {
  Request request;
  request.mutable_compile()->set_program(program);
  request.mutable_compile()->set_optimize(true);
  return request;
}

Request Store(uint64_t buffer) {
  Request request;
  request.mutable_store()->set_buffer(buffer);
  return request;
}

// Program 1, from buffer 1 to buffer 2.
Request Step(std::optional<ContextMessage> context = std::nullopt) {
  Request request;
  protocol::Run& run = *request.mutable_run();
  run.set_program(1);
  run.add_feeds()->set_buffer(1);
  run.add_output_buffers(2);
  if (context) {
    run.mutable_context()->set_service(kTrainingService);
    run.mutable_context()->set_body(context->Encode());
  }
  return request;
}

Request Report() {
  Request request;
  request.mutable_report();
  return request;
}

class Client final : public comm::GroupHandler {
 public:
  explicit Client(std::shared_ptr<comm::Group> group) : group_(std::move(group)) {}

  comm::Group& group() const { return *group_; }
  uint64_t last_operation() const { return last_operation_; }

  void Tell(const Request& request) const { group_->Post(0, request.SerializeAsString()); }

  // Sends it as a new operation. The result is its final reply's.
  Future<> Start(Request request) {
    request.set_operation(++last_operation_);
    std::unique_lock lock(mutex_);
    Future<> result = replies_[last_operation_].future();
    lock.unlock();
    Tell(request);
    return result;
  }
  absl::Status Call(Request request) { return comm::Get(Start(std::move(request))); }

  void Send(uint64_t operation, Tensor tensor) const {
    group_->Send(0, {operation, 0}, std::move(tensor), [](const absl::Status&) {});
  }
  absl::Status Put(uint64_t buffer, Tensor tensor = Tensor::Of<float>({2, 2}, {1, 2, 3, 4})) {
    const Future<> stored = Start(Store(buffer));
    Send(last_operation_, std::move(tensor));
    return comm::Get(stored);
  }

  // After this, Step() works.
  absl::Status Load() {
    WEFT_RETURN_IF_ERROR(Call(Prepare(1)));
    WEFT_RETURN_IF_ERROR(Call(Compile(1)));
    return Put(1);
  }

  absl::Status AwaitEnd() const { return comm::Get(ended_); }

  void OnMessage(int, std::string_view message) override {
    protocol::Reply reply;
    EXPECT_TRUE(reply.ParseFromString(message));
    if (reply.provisional()) return;
    std::unique_lock lock(mutex_);
    auto entry = replies_.extract(reply.operation());
    lock.unlock();
    if (entry) entry.mapped().Set({static_cast<absl::StatusCode>(reply.code()), reply.message()});
  }
  void OnEnd(const absl::Status& cause) override { end_.Set(cause); }

 private:
  const std::shared_ptr<comm::Group> group_;
  Promise<> end_;
  const Future<> ended_ = end_.future();
  uint64_t last_operation_ = 0;
  std::mutex mutex_;
  std::map<uint64_t, Promise<>> replies_;
};

class RequestTest : public ::testing::Test {
 protected:
  // Whatever a test did, its client leaves nothing behind, and the next one is served.
  void TearDown() override {
    if (client_ != nullptr) client_->group().Close(absl::CancelledError("the test is over"));
    EXPECT_TRUE(testing::Eventually([&] { return resources_.memory->stats().bytes_in_use == 0; }));
    Client& next = Connect(resources_.limits);
    EXPECT_OK(next.Load());
    EXPECT_OK(next.Call(Step()));
    client_.reset();
    caller_.reset();
    worker_.reset();
    const Future<> services_gone = lease_->future();
    lease_.reset();
    EXPECT_TRUE(services_gone.WaitFor(testing::kPatience));
  }

  // The first call starts the worker, with `limits`.
  Client& Connect(const ClientLimits& limits = {}) {
    if (worker_ == nullptr) {
      resources_.limits = limits;
      comm::HostOptions options{.registry = std::make_shared<TransportRegistry>(),
                                .bootstrap = "inproc"};
      caller_ = comm::Host::Create(options).value();
      options.listen = "worker";
      options.on_invited = [this](std::shared_ptr<comm::Group> group) {
        return std::make_shared<Service>(std::move(group), resources_, hosted_, lease_);
      };
      worker_ = comm::Host::Create(options).value();
    }
    const comm::GroupOptions group{.addresses = {worker_->address()},
                                   .connect_timeout = testing::kPatience,
                                   .peer_timeout = testing::kPatience};
    EXPECT_OK(comm::Get(caller_->FormGroup(group, [this](std::shared_ptr<comm::Group> members) {
      return client_ = std::make_shared<Client>(std::move(members));
    })));
    return *client_;
  }

  // Keeps the loader's thread busy until the result is destroyed.
  Promise<> HoldLoader() {
    Promise<> hold;
    resources_.loader.Schedule([held = hold.future()] { held.WaitFor(testing::kPatience); });
    return hold;
  }

  WorkerResources resources_{OrBuiltin(nullptr), 64 * kMiB, /*threads=*/1, nullptr, {}};

 private:
  const ServiceFactories hosted_ = OpenServices(resources_);
  std::shared_ptr<Promise<>> lease_ = std::make_shared<Promise<>>();
  std::unique_ptr<comm::Host> worker_;
  std::unique_ptr<comm::Host> caller_;
  std::shared_ptr<Client> client_;
};

TEST_F(RequestTest, UnfinishedRequests) {
  Client& client = Connect({.requests = 3});
  const std::vector<Future<>> waiting = {client.Start(Store(1)), client.Start(Store(2)),
                                         client.Start(Store(3))};
  const absl::Status refusal = client.Call(Report());
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_FAILS(refusal, "4 unfinished requests", "limit is 3");
  client.Send(/*operation=*/3, Tensor::Scalar(1.0f));
  EXPECT_OK(comm::Get(waiting[2]));
  EXPECT_OK(client.Call(Report()));
}

TEST_F(RequestTest, LoadsAndStatisticsThatWaitForTheLoader) {
  Client& client = Connect({.request_bytes = 10'000, .loader_requests = 3});
  std::vector<Future<>> waiting;
  {
    const Promise<> hold = HoldLoader();
    waiting.push_back(client.Start(Prepare(1)));
    EXPECT_FAILS(client.Call(Prepare(2, std::string(9900, 'x'))), "bytes of", "limit is 10000");
    waiting.push_back(client.Start(Report()));
    waiting.push_back(client.Start(Report()));
    EXPECT_FAILS(client.Call(Report()), "4 unfinished loads", "limit is 3");
    EXPECT_OK(client.Put(1));
  }
  EXPECT_OK(comm::Get(AllOf(waiting)));

  const Promise<> hold = HoldLoader();
  Request unload;
  unload.set_unload_program(1);
  for (int i = 0; i < 4; ++i) client.Tell(unload);
  EXPECT_FAILS(client.AwaitEnd(), "4 unfinished loads", "limit is 3");
}

TEST_F(RequestTest, ProgramsAndBuffers) {
  Client& client = Connect({.programs = 2, .buffers = 2});
  ASSERT_OK(client.Load());
  EXPECT_OK(client.Call(Prepare(2)));
  EXPECT_FAILS(client.Call(Prepare(3)), "3 loaded programs", "limit is 2");
  Request drop;
  drop.set_unload_program(2);
  client.Tell(drop);
  EXPECT_OK(client.Call(Prepare(3)));

  EXPECT_OK(client.Put(3));
  EXPECT_FAILS(client.Put(4), "3 Buffers", "limit is 2");
  EXPECT_FAILS(client.Call(Step()), "3 Buffers");
  drop.set_free_buffer(3);
  client.Tell(drop);
  EXPECT_OK(client.Call(Step()));
}

TEST_F(RequestTest, ContextsAndTheirPasses) {
  Client& client = Connect({.contexts = 2, .passes = 2});
  ASSERT_OK(client.Load());
  const auto step = [&](uint64_t context, uint64_t pass, PassRole role = PassRole::kForward) {
    return client.Call(Step(ContextMessage{context, pass, role}));
  };
  EXPECT_OK(step(1, 1));
  EXPECT_OK(step(2, 1));
  EXPECT_FAILS(step(3, 1), "3 autograd contexts", "limit is 2");
  EXPECT_OK(step(1, 2));
  EXPECT_FAILS(step(1, 3), "3 forward passes", "limit is 2");
  EXPECT_OK(step(1, 1, PassRole::kBackward));
  EXPECT_OK(step(1, 3));
}

TEST_F(RequestTest, FailedOperationsAreRememberedUntilTheyAreRetired) {
  Client& client = Connect({.failed_operations = 2});
  for (int i = 0; i < 2; ++i) EXPECT_FAILS(client.Call(Step()), "not loaded");
  Request retiring = Step();
  retiring.set_retired_below(2);
  EXPECT_FAILS(client.Call(retiring), "not loaded");
  client.Start(Step());
  EXPECT_FAILS(client.AwaitEnd(), "3 failed or unfinished operations", "limit is 2");

  Client& aborter = Connect();
  Request abort;
  for (const uint64_t operation : {7, 8, 9}) {
    EXPECT_OK(aborter.Call(Report()));
    abort.mutable_abort()->set_operation(operation);
    aborter.Tell(abort);
  }
  EXPECT_FAILS(aborter.AwaitEnd(), "3 failed or unfinished operations");
}

TEST_F(RequestTest, ARequestThatCannotBeParsedEndsItsGroupAlone) {
  Client& client = Connect({.request_fields = 20});
  Request request = Step();
  request.mutable_run()->clear_feeds();
  for (int i = 0; i < 16; ++i) request.mutable_run()->add_feeds();
  EXPECT_FAILS(client.Call(request), "not loaded");
  request.mutable_run()->add_feeds();
  client.Start(request);
  EXPECT_FAILS(client.AwaitEnd(), "malformed request", "more than 20 fields");

  Client& next = Connect();
  next.group().Post(0, "\xff\xff");
  EXPECT_FAILS(next.AwaitEnd(), "malformed request");
}

TEST_F(RequestTest, RefusesNumbersThatNameNothing) {
  Client& client = Connect();
  ASSERT_OK(client.Load());
  const auto call = [&](Request request, auto spoil) {
    spoil(request);
    return client.Call(request);
  };
  EXPECT_FAILS(client.Call({}), "does not know this request");
  EXPECT_FAILS(call(Step(), [](Request& r) { r.mutable_run()->add_feeds(); }), "does not match");
  EXPECT_FAILS(call(Step(), [](Request& r) { r.mutable_run()->set_lane(-1); }), "no lane");
  EXPECT_FAILS(call(Step(), [](Request& r) { r.mutable_run()->mutable_feeds(0)->set_rank(9); }),
               "no other member 9");
  EXPECT_FAILS(call(Store(5), [](Request& r) { r.mutable_store()->set_rank(-1); }), "member -1");
  EXPECT_FAILS(call(Prepare(2), [](Request& r) { r.mutable_prepare()->add_stage_ranks(0); }),
               "2 stages for 1 workers");
  EXPECT_FAILS(call(Prepare(2), [](Request& r) { r.mutable_prepare()->add_replica_ranks(1); }),
               "malformed list");
  ASSERT_OK(client.Call(Prepare(2)));
  EXPECT_FAILS(call(Compile(2), [](Request& r) { r.mutable_compile()->add_streamed_values(99); }),
               "value 99");
}

TEST_F(RequestTest, NoOrderOfRequestsGetsWeightsPastTheMemoryLimit) {
  Client& client = Connect();
  Graph graph;
  graph.outputs = {graph.AddValue({{"w", DType::kUint8}, Weight{DType::kUint8, {65 * kMiB}}})};
  Request prepare = Prepare(1, EncodeGraph(graph));
  EXPECT_FAILS(client.Call(prepare), "do not fit");
  // Replicas reserve their memory when they vote.
  prepare.mutable_prepare()->add_replica_ranks(0);
  ASSERT_OK(client.Call(prepare));
  Request compile = Compile(1);
  compile.mutable_compile()->add_streamed_values(0);
  EXPECT_FAILS(client.Call(compile), "have not voted");
}

TEST_F(RequestTest, SlicesTheLongestAxisThatATensorCanHave) {
  Client& client = Connect();
  ASSERT_OK(client.Put(1, *Tensor::Allocate(DType::kUint8, {INT64_MAX, 0})));
  for (const int64_t step : {INT64_MIN, INT64_MIN / 2, int64_t{-1}, INT64_MAX - 1, INT64_MAX}) {
    Request request;
    request.mutable_slice()->set_source(1);
    request.mutable_slice()->set_buffer(2);
    request.mutable_slice()->add_indices()->mutable_range()->set_step(step);
    EXPECT_OK(client.Call(request)) << step;
  }
}

TEST_F(RequestTest, LoadsAndRunsOrRefusesDamagedGraphs) {
  Client& client = Connect();
  ASSERT_OK(client.Put(1));
  const std::string intact = EncodeGraph(SmallGraph());
  std::mt19937 random(1);
  int ran = 0;
  constexpr int kTries = 2000;
  for (int i = 0; i < kTries; ++i) {
    std::string graph = intact;
    for (int n = 0; n <= i % 2; ++n)
      graph[random() % graph.size()] = static_cast<char>(random() % 16);
    absl::Status status = client.Call(Prepare(1, graph));
    if (status.ok()) status = client.Call(Compile(1));
    if (status.ok()) status = client.Call(Step());
    ASSERT_OK(client.group().status());
    ran += status.ok() ? 1 : 0;
  }
  EXPECT_GT(ran, 0);
  EXPECT_LT(ran, kTries);
}

}  // namespace
}  // namespace weft::internal
