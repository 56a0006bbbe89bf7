
#include "python/binding/binding.h"

namespace weft::python {
namespace {

using nb::literals::operator""_a;

Feeds ToFeeds(const nb::dict& values) {
  Feeds feeds;
  for (const auto& [name, value] : values) feeds[nb::cast<std::string>(name)] = ToFeed(value);
  return feeds;
}

// As RunToTheEnd, for a `run` that returns outputs.
template <typename Run>
std::vector<Tensor> RunForOutputs(absl::Duration timeout, Run run) {
  return RunToTheEnd(timeout,
                     [&](const RunOptions& options) -> absl::StatusOr<std::vector<Tensor>> {
                       WEFT_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, run(options));
                       for (Tensor& output : outputs) {
                         WEFT_ASSIGN_OR_RETURN(output, Owned(std::move(output)));
                       }
                       return outputs;
                     });
}

// Python keeps the current context itself, as each asyncio task must have its own.
using Recorder = Handle<autograd::Context>;

const autograd::Context* ContextOf(const Recorder* recorder) {
  return recorder != nullptr ? &recorder->get() : nullptr;
}

template <typename Start>
auto Within(const autograd::Context* context, Start start) {
  std::optional<autograd::Context::Scope> scope;
  if (context != nullptr) scope.emplace(*context);
  return start();
}

// Fetches only the outputs with these indices.
absl::StatusOr<std::vector<Tensor>> RunForSome(const Session& session, const Feeds& feeds,
                                               const std::vector<size_t>& wanted,
                                               const RunOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers, session.RunAsync(feeds, options));
  std::vector<Future<Tensor>> fetches;
  fetches.reserve(wanted.size());
  for (const size_t index : wanted) fetches.push_back(buffers.at(index).TransferFromServerAsync());
  // The fetches have no timeout of their own, but the step has.
  for (const Buffer& buffer : buffers) WEFT_RETURN_IF_ERROR(buffer.ready().Await());
  std::vector<Tensor> outputs;
  for (const Future<Tensor>& fetch : fetches) {
    WEFT_ASSIGN_OR_RETURN(outputs.emplace_back(), fetch.Await());
  }
  return outputs;
}

// Takes the place of a step that Python could not start, so that it fails on the other ranks too.
void Refuse(const Handle<Session>& self, std::string_view cause) {
  Call([&, &session = self.get()] {
    const Cancellation cancellation;
    cancellation.Cancel(InvalidArgument(cause));
    session.RunAsync({}, {.cancellation = cancellation}).IgnoreError();
    return absl::OkStatus();
  });
}

// Each size is a number, a name or None.
nb::list DeclaredShape(const ValueInfo& info) {
  nb::list sizes;
  for (const Dim& dim : info.shape.value_or(std::vector<Dim>())) {
    if (dim.is_fixed()) {
      sizes.append(dim.size);
    } else {
      sizes.append(dim.name.empty() ? nb::none() : nb::cast(dim.name));
    }
  }
  return sizes;
}

void BindModel(nb::module_& module) {
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_ro("dtype", &ValueInfo::dtype)
      .def_prop_ro("shape", DeclaredShape);

  nb::class_<Model>(module, "Model")
      .def_static(
          "load",
          [](const nb::bytes& path) {
            return CallForValue([file = ToPath(path)] { return Model::Load(file); });
          },
          "path"_a)
      .def_static(
          "from_bytes",
          [](const nb::bytes& onnx) {
            const std::string_view bytes(onnx.c_str(), onnx.size());
            return CallForValue([&] { return Model::FromBytes(bytes); });
          },
          "onnx"_a)
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs);
}

void BindOptions(nb::module_& module) {
  nb::class_<PlanOptions>(module, "PlanOptions")
      .def_rw("input_shapes", &PlanOptions::input_shapes)
      .def_rw("dims", &PlanOptions::dims)
      .def_rw("feedback", &PlanOptions::feedback)
      .def_rw("pins", &PlanOptions::pins);

  nb::class_<SessionOptions>(module, "SessionOptions")
      .def(nb::init<>())
      .def_ro("plan", &SessionOptions::plan)
      .def_rw("device", &SessionOptions::device)
      .def(
          "set_group",
          [](SessionOptions& self, const Handle<Group>& group) { self.group = group.get(); },
          "group"_a)
      .def_rw("replicas", &SessionOptions::replicas)
      .def_rw("optimize", &SessionOptions::optimize)
      .def_rw("load_timeout", &SessionOptions::load_timeout);
}

void BindParallelExecutor(nb::module_& module) {
  nb::class_<ParallelOptions>(module, "ParallelOptions")
      .def(nb::init<>())
      .def_ro("session", &ParallelOptions::session)
      .def_rw("shared_inputs", &ParallelOptions::shared_inputs)
      .def_rw("shared_outputs", &ParallelOptions::shared_outputs);

  using Self = Handle<ParallelExecutor>;
  nb::class_<Self>(module, "ParallelExecutor")
      .def_static(
          "create",
          [](const Model& model, const Handle<Cluster>& cluster, const ParallelOptions& options) {
            return Self(CallForValue([&, &workers = cluster.get()] {
              return ParallelExecutor::Create(model, workers, options);
            }));
          },
          "model"_a, "cluster"_a, "options"_a)
      .def_prop_ro("replicas", [](const Self& self) { return self.get().replicas(); })
      .def(
          "run",
          [](const Self& self, const std::map<std::string, Tensor>& feeds, absl::Duration timeout) {
            return RunForOutputs(timeout, [&, &executor = self.get()](const RunOptions& options) {
              return executor.Run(feeds, options);
            });
          },
          "feeds"_a, "timeout"_a.none());
}

}  // namespace

Feeds::mapped_type ToFeed(nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(value);
  return nb::cast<const Handle<Buffer>&>(value).get();
}

void BindSession(nb::module_& module) {
  BindModel(module);
  BindOptions(module);
  BindParallelExecutor(module);

  using Self = Handle<Session>;
  nb::class_<Self>(module, "Session")
      .def_static(
          "create",
          [](const Model& model, const Handle<Cluster>* cluster, const SessionOptions& options) {
            return CreateOn(cluster, [&](const auto&... workers) {
              return Session::Create(model, workers..., options);
            });
          },
          "model"_a, "cluster"_a.none(), "options"_a)
      .def_prop_ro("cluster", [](const Self& self) { return Handle(self.get().cluster()); })
      .def(
          "run",
          [](const Self& self, const nb::dict& values,
             const std::optional<std::vector<size_t>>& wanted, absl::Duration timeout,
             const Recorder* recorder) {
            const Feeds feeds = ToFeeds(values);
            const autograd::Context* context = ContextOf(recorder);
            return RunForOutputs(timeout, [&, &session = self.get()](const RunOptions& options) {
              return Within(context, [&] {
                return wanted ? RunForSome(session, feeds, *wanted, options)
                              : session.Run(feeds, options);
              });
            });
          },
          "feeds"_a, "wanted"_a.none(), "timeout"_a.none(), "context"_a.none())
      .def(
          "run_async",
          [](const Self& self, const nb::dict& values, absl::Duration timeout,
             const Recorder* recorder) {
            const Feeds feeds = ToFeeds(values);
            const autograd::Context* context = ContextOf(recorder);
            return ToHandles(CallForValue([&, &session = self.get()] {
              return Within(context, [&] { return session.RunAsync(feeds, {.timeout = timeout}); });
            }));
          },
          "feeds"_a, "timeout"_a.none(), "context"_a.none())
      .def("edge_stats",
           [](const Self& self) {
             return CallForValue([&session = self.get()] { return session.edge_stats(); });
           })
      .def("refuse", Refuse, "cause"_a);
}

}  // namespace weft::python
