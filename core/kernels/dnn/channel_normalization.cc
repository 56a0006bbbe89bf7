// BatchNormalization, InstanceNormalization, GroupNormalization and LRN, on inputs [N,C,...].

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/base/parallel_for.h"
#include "core/base/status.h"
#include "core/kernels/dnn/families.h"
#include "core/kernels/dnn/rows.h"
#include "core/kernels/dnn/strided.h"

namespace weft::dnn {
namespace {

// An input's sizes. A vector has one channel.
struct Planes {
  static absl::StatusOr<Planes> Of(const KernelContext& context) {
    WEFT_RETURN_IF_ERROR(RequireFloats(context));
    const Tensor& x = context.input(0);
    if (x.rank() == 0) return InvalidArgument("the input is a scalar, but must be [N,C,...]");
    return Planes{x.dim(0), x.rank() > 1 ? x.dim(1) : 1, SizeFrom(x, std::min(2, x.rank()))};
  }

  int64_t images;
  int64_t channels;
  int64_t area;
};

// An error unless each input but the first is a list of `count`.
absl::Status RequireLists(const KernelContext& context, int64_t count, std::string_view things) {
  for (int i = 1; i < context.num_inputs(); ++i) {
    if (context.input(i).shape() != Shape{count}) {
      return InvalidArgument("input ", i, " is ", FormatShape(context.input(i).shape()),
                             ", but must have one entry for each of the ", count, " ", things);
    }
  }
  return absl::OkStatus();
}

// Finds each channel's mean and variance over the whole batch.
void MeasureBatch(const float* x, const Planes& planes, float* means, float* variances) {
  const int64_t count = planes.images * planes.area;
  ParallelFor(0, planes.channels, GrainFor(count), [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      const auto mean_of = [&](auto term) {
        double sum = 0;
        for (int64_t image = 0; image < planes.images && count > 0; ++image) {
          const float* plane = x + (((image * planes.channels) + c) * planes.area);
          for (int64_t i = 0; i < planes.area; ++i) sum += term(plane[i]);
        }
        return sum / static_cast<double>(count);
      };
      const double mean = mean_of([](double value) { return value; });
      means[c] = static_cast<float>(mean);
      variances[c] = static_cast<float>(
          mean_of([=](double value) { return (value - mean) * (value - mean); }));
    }
  });
}

KernelOr CreateBatchNormalization(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const bool training,
                        kernels::ReadFlag(setup, "training_mode", /*fallback=*/false));
  WEFT_ASSIGN_OR_RETURN(const float epsilon, setup.attributes().Get<float>("epsilon", 1e-5f));
  WEFT_ASSIGN_OR_RETURN(const float momentum, setup.attributes().Get<float>("momentum", 0.9f));
  if (!training && setup.num_outputs() > 1) {
    return InvalidArgument("its further outputs need training mode, as opset 14 and later set it");
  }
  return kernels::MakeKernel([=](KernelContext& context) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const Planes planes, Planes::Of(context));
    WEFT_RETURN_IF_ERROR(RequireLists(context, planes.channels, "channels"));
    const float* x = context.input(0).data<float>();
    const float* scale = context.input(1).data<float>();
    const float* bias = context.input(2).data<float>();
    const float* statistics[] = {context.input(3).data<float>(), context.input(4).data<float>()};
    std::vector<float> measured(training ? 2 * planes.channels : 0);
    if (training) {
      MeasureBatch(x, planes, measured.data(), measured.data() + planes.channels);
      for (const int i : {0, 1}) {
        const float* batch = measured.data() + (i * planes.channels);
        WEFT_ASSIGN_OR_RETURN(float* running, AllocateIfWanted(context, i + 1, {planes.channels}));
        for (int64_t c = 0; c < planes.channels && running != nullptr; ++c) {
          running[c] = (statistics[i][c] * momentum) + (batch[c] * (1 - momentum));
        }
        statistics[i] = batch;
      }
    }
    WEFT_ASSIGN_OR_RETURN(Tensor * y, AllocateOverInput(context));
    ForEachLine(y->size(), planes.area, 1, [&](int64_t start) {
      const int64_t c = start / planes.area % planes.channels;
      AffineRow(x + start, statistics[0][c], scale[c] / std::sqrt(statistics[1][c] + epsilon),
                bias[c], y->mutable_data<float>() + start, planes.area);
    });
    return absl::OkStatus();
  });
}

// `groups` is 0 for a group of each channel. The scale and the bias are by group or by channel.
absl::Status NormalizeGroups(KernelContext& context, int64_t groups, bool by_group, float epsilon) {
  WEFT_ASSIGN_OR_RETURN(const Planes planes, Planes::Of(context));
  if (groups != 0 && planes.channels % groups != 0) {
    return InvalidArgument("the input's ", planes.channels, " channels do not divide into ", groups,
                           " groups");
  }
  WEFT_RETURN_IF_ERROR(by_group ? RequireLists(context, groups, "groups")
                                : RequireLists(context, planes.channels, "channels"));
  WEFT_ASSIGN_OR_RETURN(Tensor * y, AllocateOverInput(context));
  const int64_t members = groups == 0 ? 1 : planes.channels / groups;
  const int64_t length = members * planes.area;
  ForEachLine(y->size(), length, 1, [&](int64_t start) {
    float* out = y->mutable_data<float>() + start;
    NormalizeRow(context.input(0).data<float>() + start, nullptr, nullptr, epsilon, out, length);
    const int64_t first = start / planes.area % planes.channels;
    for (int64_t c = first; c < first + members; ++c, out += planes.area) {
      const int64_t entry = by_group ? c / members : c;
      AffineRow(out, 0, context.input(1).data<float>()[entry],
                context.input(2).data<float>()[entry], out, planes.area);
    }
  });
  return absl::OkStatus();
}

KernelOr CreateInstanceNormalization(KernelSetup& setup) {
  WEFT_ASSIGN_OR_RETURN(const float epsilon, setup.attributes().Get<float>("epsilon", 1e-5f));
  return kernels::MakeKernel([=](KernelContext& context) {
    return NormalizeGroups(context, 0, /*by_group=*/false, epsilon);
  });
}

KernelOr CreateGroupNormalization(KernelSetup& setup) {
  constexpr int kByChannelOpset = 21;
  WEFT_ASSIGN_OR_RETURN(const float epsilon, setup.attributes().Get<float>("epsilon", 1e-5f));
  WEFT_ASSIGN_OR_RETURN(const int64_t groups, setup.attributes().Get<int64_t>("num_groups"));
  if (groups < 1) return InvalidArgument("num_groups is ", groups, ", but must be positive");
  return kernels::MakeKernel(
      [=, by_group = setup.opset() < kByChannelOpset](KernelContext& context) {
        return NormalizeGroups(context, groups, by_group, epsilon);
      });
}

KernelOr CreateLrn(KernelSetup& setup) {
  const Attributes& attributes = setup.attributes();
  WEFT_ASSIGN_OR_RETURN(const float alpha, attributes.Get<float>("alpha", 1e-4f));
  WEFT_ASSIGN_OR_RETURN(const float beta, attributes.Get<float>("beta", 0.75f));
  WEFT_ASSIGN_OR_RETURN(const float bias, attributes.Get<float>("bias", 1));
  WEFT_ASSIGN_OR_RETURN(const int64_t size, attributes.Get<int64_t>("size"));
  if (size < 1) return InvalidArgument("size is ", size, ", but must be positive");
  return kernels::MakeKernel([=](KernelContext& context) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const Planes planes, Planes::Of(context));
    const Tensor& x = context.input(0);
    WEFT_ASSIGN_OR_RETURN(Tensor * y, context.AllocateOutput(0, DType::kFloat32, x.shape()));
    const float weight = alpha / static_cast<float>(size);
    ForEachLine(x.size(), planes.area, 1, [&](int64_t start) {
      const int64_t c = start / planes.area % planes.channels;
      const float* in = x.data<float>() + start;
      float* out = y->mutable_data<float>() + start;
      std::fill_n(out, planes.area, 0.0f);
      const int64_t last = std::min(size / 2, planes.channels - 1 - c);
      for (int64_t step = -std::min((size - 1) / 2, c); step <= last; ++step) {
        const float* near = in + (step * planes.area);
        for (int64_t i = 0; i < planes.area; ++i) out[i] += near[i] * near[i];
      }
      for (int64_t i = 0; i < planes.area; ++i) {
        out[i] = in[i] * std::pow(bias + (weight * out[i]), -beta);
      }
    });
    return absl::OkStatus();
  });
}

}  // namespace

void RegisterChannelNormalization(KernelRegistry& registry) {
  Define(registry, "BatchNormalization", Form::kStandard, {5, 5, 3}, CreateBatchNormalization);
  Define(registry, "InstanceNormalization", Form::kStandard, {3, 3}, CreateInstanceNormalization);
  Define(registry, "GroupNormalization", Form::kStandard, {3, 3}, CreateGroupNormalization);
  Define(registry, "LRN", Form::kStandard, {1, 1}, CreateLrn);
}

}  // namespace weft::dnn
