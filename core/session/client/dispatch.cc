#include "core/session/client/dispatch.h"

#include "core/base/fork.h"
#include "core/base/status.h"

namespace weft::internal {
namespace {

// Keys below this belong to the plan's edges.
constexpr uint64_t kFirstFeedKey = uint64_t{1} << 32;

}  // namespace

const RemoteValue& RemoteOf(const Buffer& buffer) { return *buffer.value_; }

absl::Status CheckBuffer(const Deployment& deployment, const Buffer& buffer,
                         std::string_view what) {
  if (RemoteOf(buffer).producer().epoch == deployment.epoch()) return absl::OkStatus();
  return InvalidArgument(what, " is a Buffer of another cluster, or from before a worker was lost");
}

absl::StatusOr<Dispatch> Dispatch::Begin(const Deployment& deployment, std::string description,
                                         const RunOptions& options, bool is_sequel) {
  WEFT_ASSIGN_OR_RETURN(Epoch::Operation operation, deployment.epoch()->Begin({
                                                        .description = std::move(description),
                                                        .is_step = true,
                                                        .timeout = options.timeout,
                                                        .cancellation = options.cancellation,
                                                        .is_sequel = is_sequel,
                                                    }));
  RemoteValue::Producer producer{deployment.cluster(), deployment.epoch(), operation.result(),
                                 StatusOf(operation.result(), *deployment.epoch())};
  return Dispatch(std::move(operation), std::move(producer));
}

void Dispatch::DependOn(const Buffer& buffer, const std::string& input) {
  const RemoteValue& value = RemoteOf(buffer);
  if (known_buffers_.insert(value.name()).second) {
    operation_.DependOn(value.producer().status, input);
  }
}

// Arranges for `value` to reach `worker`, and says how.
protocol::Run::Feed Dispatch::Route(const std::string& input, const Feeds::mapped_type& value,
                                    int worker) {
  protocol::Run::Feed feed;
  feed.set_key(kFirstFeedKey + keys_used_++);
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    feed.set_rank(producer_.cluster->size());
    operation_.Send(worker, feed.key(), *tensor);
    return feed;
  }
  DependOn(std::get<Buffer>(value), input);
  const RemoteValue& remote = RemoteOf(std::get<Buffer>(value));
  if (remote.worker() == worker) {
    feed.set_buffer(remote.name());
  } else {
    feed.set_rank(remote.worker());
    remote.Forward(operation_, worker, feed.key());
  }
  return feed;
}

NamedBuffers Dispatch::RunStage(const LoadedProgram& program, int worker, const Feeds& feeds,
                                const RunSpec& spec) {
  const LoadedProgram::Signature& stage = program.stages[worker % program.stages.size()];
  protocol::Request request;
  protocol::Run& run = *request.mutable_run();
  run.set_program(program.name);
  run.set_lane(spec.lane);
  run.set_name(spec.name);
  run.mutable_after()->Add(spec.after.begin(), spec.after.end());
  if (!spec.service.empty()) {
    run.mutable_context()->set_service(spec.service);
    run.mutable_context()->set_body(spec.context);
  }
  for (const std::string& name : stage.inputs) {
    *run.add_feeds() = Route(name, feeds.at(name), worker);
  }
  NamedBuffers outputs;
  for (const std::string& name : stage.outputs) {
    const uint64_t buffer = producer_.epoch->NewName();
    run.add_output_buffers(buffer);
    known_buffers_.insert(buffer);
    outputs.emplace(name, MakeForkSafe<RemoteValue>(producer_, worker, buffer, /*is_result=*/true));
  }
  operation_.Request(worker, std::move(request), stage.products);
  return outputs;
}

NamedBuffers Dispatch::Run(const LoadedProgram& program, int replica, const Feeds& feeds,
                           const RunSpec& spec) {
  NamedBuffers outputs;
  const int stages = static_cast<int>(program.stages.size());
  for (int stage = 0; stage < stages; ++stage) {
    if (program.stages[stage].is_empty) continue;
    outputs.merge(RunStage(program, (replica * stages) + stage, feeds, spec));
  }
  return outputs;
}

Future<Tensor> Dispatch::Fetch(const Buffer& buffer) {
  DependOn(buffer, "");
  const RemoteValue& remote = RemoteOf(buffer);
  const uint64_t key = kFirstFeedKey + keys_used_++;
  remote.Forward(operation_, /*rank=*/producer_.cluster->size(), key);
  return operation_.Recv(remote.worker(), key, producer_.cluster->memory());
}

Future<> Dispatch::Seal() {
  operation_.Seal();
  return result();
}

}  // namespace weft::internal
