#include "core/session/server/slicing.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/executor/device_placement.h"
#include "core/executor/scheduler.h"
#include "core/session/server/device_work.h"
#include "core/tensor/device_copy.h"

namespace weft::internal {
namespace {

using Index = protocol::Slice::Index;

// The operands of ONNX's Slice, for every axis, and the shape to give its result.
struct Selection {
  void AddAxis(int64_t start, int64_t count, int64_t step) {
    if (count <= 1) step = 1;
    // Just past the last element, as a whole step further could overflow.
    const int64_t end = start + ((count - 1) * step) + (step > 0 ? 1 : -1);
    starts.push_back(start);
    // An end of -1 would count from the back.
    ends.push_back(end < 0 ? std::numeric_limits<int64_t>::min() : end);
    steps.push_back(step);
  }

  void AddRange(const protocol::Slice::Range& range, int64_t size) {
    const int64_t longest = std::max<int64_t>(size, 1);
    const int64_t step = std::clamp(range.step(), -longest, longest);
    const int64_t lowest = step > 0 ? 0 : -1;
    const int64_t highest = lowest + size;
    const auto bound = [&](int64_t at) {
      return std::clamp(at < 0 ? at + size : at, lowest, highest);
    };
    const int64_t start = range.has_start() ? bound(range.start()) : (step > 0 ? lowest : highest);
    const int64_t stop = range.has_stop() ? bound(range.stop()) : (step > 0 ? highest : lowest);
    const int64_t span = step > 0 ? stop - start : start - stop;
    const int64_t count = span > 0 ? ((span - 1) / std::abs(step)) + 1 : 0;
    AddAxis(count > 0 ? start : 0, count, step);
    shape.push_back(count);
    reorders = reorders || (count > 1 && step < 0);
  }

  void AddWhole(int64_t size) {
    AddAxis(0, size, 1);
    shape.push_back(size);
  }

  std::vector<int64_t> starts;
  std::vector<int64_t> ends;
  std::vector<int64_t> steps;
  Shape shape;
  bool reorders = false;
};

absl::StatusOr<Selection> Select(const Tensor& source, const protocol::Slice& request) {
  const auto named = std::ranges::count_if(
      request.indices(), [](const Index& index) { return index.has_at() || index.has_range(); });
  if (named > source.rank()) {
    return InvalidArgument("a Buffer of ", source.type_string(), " cannot take ", named,
                           " indices");
  }
  Selection selection;
  int axis = 0;
  int64_t unnamed = source.rank() - named;
  const auto take_unnamed = [&] {
    for (; unnamed > 0; --unnamed) selection.AddWhole(source.dim(axis++));
  };
  for (const Index& index : request.indices()) {
    if (index.has_at()) {
      const int64_t size = source.dim(axis);
      if (index.at() < -size || index.at() >= size) {
        return absl::OutOfRangeError(absl::StrCat("index ", index.at(), " is outside axis ", axis,
                                                  " of a Buffer of ", source.type_string()));
      }
      selection.AddAxis(index.at() < 0 ? index.at() + size : index.at(), 1, 1);
      ++axis;
    } else if (index.has_range() && index.range().step() != 0) {
      selection.AddRange(index.range(), source.dim(axis++));
    } else if (index.has_new_axis()) {
      selection.shape.push_back(1);
    } else if (index.has_ellipsis()) {
      take_unnamed();
    } else {
      return InvalidArgument("the request has a malformed index");
    }
  }
  take_unnamed();
  WEFT_RETURN_IF_ERROR(ByteSize(source.dtype(), selection.shape).status());
  return selection;
}

absl::StatusOr<std::shared_ptr<const Program>> CompileSlice(const WorkerResources& resources,
                                                            const Tensor& source,
                                                            const Selection& selection) {
  Graph graph;
  const auto list = [&](const std::vector<int64_t>& numbers) {
    const Tensor tensor = Tensor::Of<int64_t>({source.rank()}, numbers);
    return graph.AddValue({{.dtype = tensor.dtype()}, Weight::Of(tensor)});
  };
  const std::vector<Dim> dims(source.shape().begin(), source.shape().end());
  graph.inputs = {graph.AddValue({{"buffer", source.dtype(), dims}})};
  graph.outputs = {graph.AddValue({{"slice", source.dtype()}})};
  graph.nodes.push_back({
      .name = "slice",
      .op = "Slice",
      .opset = 13,
      .inputs = {graph.inputs[0], list(selection.starts), list(selection.ends), kNoValue,
                 list(selection.steps)},
      .outputs = graph.outputs,
  });
  if (source.device() != nullptr) PlaceOnDevice(graph, *resources.device_plugin);
  return Program::Compile(std::move(graph), *resources.kernels, {}, resources.device_kernels);
}

// The kernel gives a view if the elements lie together.
void Detach(const Tensor& part, Allocator& host, Promise<Tensor> result) {
  if (part.storage()->size() <= 2 * part.byte_size()) return result.Set(part);
  if (part.device() == nullptr) return result.Set(part.Clone(host));
  absl::StatusOr<Tensor> copy = Tensor::Allocate(part.dtype(), part.shape(), *part.device());
  if (!copy.ok()) return result.Set(copy.status());
  CopyAcross(part, *std::move(copy), std::move(result));
}

void RunSlice(WorkerResources& resources, Tensor source, const Selection& selection,
              Cancellation cancellation, Promise<Tensor> result) {
  const auto program = CompileSlice(resources, source, selection);
  if (!program.ok()) return result.Set(program.status());
  const bool on_device = (*program)->slots()[(*program)->inputs()[0].slot].on_device;
  const auto part = std::make_shared<Tensor>();
  StepRequest step{
      .inputs = {MoveTo(Future<Tensor>(std::move(source)), on_device ? resources.device : nullptr,
                        resources.memory)},
      .cancellation = std::move(cancellation),
      .pool = &resources.compute,
      .team = resources.team.get(),
      .allocator = resources.memory.get(),
  };
  step.on_output = [part, shape = selection.shape](int, const Tensor& value) {
    if (value.size() != NumElements(shape)) return absl::InternalError("Slice gave another size");
    *part = value.View(shape);
    return absl::OkStatus();
  };
  step.on_done = [&resources, part,
                  result = std::move(result)](const absl::Status& status) mutable {
    if (!status.ok()) return result.Set(status);
    Detach(std::exchange(*part, Tensor()), *resources.memory, std::move(result));
  };
  StartStep(*program, std::move(step));
}

}  // namespace

Future<Tensor> SliceTensor(WorkerResources& resources, Tensor source,
                           const protocol::Slice& request, Cancellation cancellation) {
  absl::StatusOr<Selection> selection = Select(source, request);
  if (!selection.ok()) return Future<Tensor>(selection.status());
  const int64_t elements = NumElements(selection->shape);
  if (elements == 0) {
    return Future<Tensor>(Tensor::Allocate(source.dtype(), selection->shape, *resources.memory));
  }
  // As when a step of one token is asked for its last.
  if (elements == source.size() && !selection->reorders) {
    return Future<Tensor>(source.View(selection->shape));
  }
  Promise<Tensor> promise;
  Future<Tensor> result = promise.future();
  resources.compute.Schedule([&resources, source = std::move(source),
                              selection = *std::move(selection),
                              cancellation = std::move(cancellation),
                              promise = std::move(promise)]() mutable {
    RunSlice(resources, std::move(source), selection, std::move(cancellation), std::move(promise));
  });
  return result;
}

}  // namespace weft::internal
