#include "python/binding/binding.h"

namespace weft::python {
namespace {

using nb::literals::operator""_a;
using Tensors = std::map<std::string, Tensor>;

absl::StatusOr<Tensors> AllOwned(absl::StatusOr<Tensors> tensors) {
  if (!tensors.ok()) return tensors;
  for (auto& [name, tensor] : *tensors) {
    WEFT_ASSIGN_OR_RETURN(tensor, Owned(std::move(tensor)));
  }
  return tensors;
}

void BindParameters(nb::module_& module) {
  nb::class_<ParameterOptions>(module, "ParameterOptions")
      .def(nb::init<>())
      .def_rw("train", &ParameterOptions::train)
      .def_rw("freeze", &ParameterOptions::freeze);

  nb::class_<ParameterInfo>(module, "ParameterInfo",
                            "One of a model's initializers, and why it is or is not trained.")
      .def_ro("name", &ParameterInfo::name)
      .def_ro("module", &ParameterInfo::module)
      .def_ro("shape", &ParameterInfo::shape)
      .def_ro("users", &ParameterInfo::users)
      .def_ro("trainable", &ParameterInfo::trainable)
      .def_ro("reason", &ParameterInfo::reason)
      .def("__repr__", [](const ParameterInfo& self) {
        return absl::StrCat("<tensorweft.ParameterInfo ", self.name, ": ",
                            self.trainable ? "trained" : "not trained", " (", self.reason, ")>");
      });

  nb::class_<ParameterReport>(module, "ParameterReport")
      .def_ro("initializers", &ParameterReport::initializers)
      .def_ro("warnings", &ParameterReport::warnings);

  module.def(
      "list_parameters",
      [](const Model& model, const ParameterOptions& options) {
        return CallForValue([&] { return ListParameters(model, options); });
      },
      "model"_a, "options"_a);
}

void BindAutograd(nb::module_& module) {
  module.def(
      "create_trainable_session",
      [](const Model& model, const Handle<Cluster>* cluster, const SessionOptions& options,
         const ParameterOptions& parameters) {
        return CreateOn(cluster, [&](const auto&... workers) {
          return autograd::CreateSession(model, workers..., options, parameters);
        });
      },
      "model"_a, "cluster"_a.none(), "options"_a, "parameters"_a);

  using Self = Handle<autograd::Context>;
  nb::class_<Self>(module, "Context")
      .def_static("create", [] { return Self(autograd::Context()); })
      .def_prop_ro("id", [](const Self& self) { return self.get().id(); })
      .def(
          "backward",
          [](const Self& self, const nb::list& outputs, const nb::list& seeds,
             absl::Duration timeout) {
            std::vector<Buffer> roots;
            for (const nb::handle root : outputs) {
              roots.push_back(nb::cast<const Handle<Buffer>&>(root).get());
            }
            std::vector<Feeds::mapped_type> gradients;
            for (const nb::handle seed : seeds) gradients.push_back(ToFeed(seed));
            RunToTheEnd(timeout, [&, &context = self.get()](const RunOptions& options) {
              return context.Backward(roots, gradients, options);
            });
          },
          "roots"_a, "gradients"_a, "timeout"_a.none())
      .def(
          "gradients",
          [](const Self& self, const Handle<Session>& session) {
            nb::dict handles;
            for (auto& [name, buffer] : CallForValue([&context = self.get(), &of = session.get()] {
                   return context.Gradients(of);
                 })) {
              handles[nb::cast(name)] = Handle(std::move(buffer));
            }
            return handles;
          },
          "session"_a)
      .def("release", [](const Self& self) {
        if (self.is_inherited()) return;
        Call([&context = self.get()] {
          context.Release();
          return absl::OkStatus();
        });
      });
}

void BindTrainerOptions(nb::module_& module) {
  nb::enum_<Loss>(module, "Loss")
      .value("cross_entropy", Loss::kCrossEntropy)
      .value("mse", Loss::kMse)
      .value("model", Loss::kModel);

  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def(nb::init<>())
      .def_ro("session", &TrainerOptions::session)
      .def_ro("parameters", &TrainerOptions::parameters)
      .def_rw("loss", &TrainerOptions::loss)
      .def_rw("output", &TrainerOptions::output)
      .def_rw("ignore_index", &TrainerOptions::ignore_index)
      .def_rw("max_gradient_norm", &TrainerOptions::max_gradient_norm)
      .def_rw("micro_batches", &TrainerOptions::micro_batches)
      .def_rw("shared_inputs", &TrainerOptions::shared_inputs)
      .def_rw("bucket_bytes", &TrainerOptions::bucket_bytes)
      .def(
          "use_sgd",
          [](TrainerOptions& self, double lr, double momentum, double weight_decay) {
            self.optimizer = Sgd{lr, momentum, weight_decay};
          },
          "lr"_a, "momentum"_a, "weight_decay"_a)
      .def(
          "use_adamw",
          [](TrainerOptions& self, double lr, double beta1, double beta2, double epsilon,
             double weight_decay) {
            self.optimizer = AdamW{lr, beta1, beta2, epsilon, weight_decay};
          },
          "lr"_a, "beta1"_a, "beta2"_a, "epsilon"_a, "weight_decay"_a);

  nb::class_<Evaluation>(module, "Evaluation")
      .def_ro("loss", &Evaluation::loss)
      .def_ro("count", &Evaluation::count)
      .def_ro("correct", &Evaluation::correct);
}

// Binds a method that takes a batch, and passes its result through `finish` without the GIL.
template <typename Method, typename Finish = std::identity>
void DefineForBatch(nb::class_<Handle<Trainer>>& type, const char* name, Method method,
                    Finish finish = {}) {
  type.def(
      name,
      [=](const Handle<Trainer>& self, const Tensors& feeds, const std::optional<Tensor>& labels,
          absl::Duration timeout) {
        return RunToTheEnd(timeout, [&, &trainer = self.get()](const RunOptions& options) {
          auto result = (trainer.*method)(feeds, labels.value_or(Tensor()), options);
          return decltype(result)(finish(std::move(result)));
        });
      },
      "feeds"_a, "labels"_a.none(), "timeout"_a.none());
}

// Every call may wait for another thread's turn to end, so none keeps the GIL.
void BindTrainer(nb::module_& module) {
  using Self = Handle<Trainer>;
  nb::class_<Self> type(module, "Trainer");
  DefineForBatch(type, "step", &Trainer::Step);
  DefineForBatch(type, "evaluate", &Trainer::Evaluate);
  DefineForBatch(type, "gradients", &Trainer::Gradients, AllOwned);
  type.def_static(
          "create",
          [](const Model& model, const Handle<Cluster>* cluster, const TrainerOptions& options) {
            return CreateOn(cluster, [&](const auto&... workers) {
              return Trainer::Create(model, workers..., options);
            });
          },
          "model"_a, "cluster"_a.none(), "options"_a)
      .def_prop_ro("cluster", [](const Self& self) { return Handle(self.get().cluster()); })
      .def_prop_ro("parameter_report",
                   [](const Self& self) { return ParameterReport(self.get().parameter_report()); })
      .def("steps",
           [](const Self& self) {
             return CallForValue(
                 [&trainer = self.get()] { return absl::StatusOr<int64_t>(trainer.steps()); });
           })
      .def("learning_rate",
           [](const Self& self) {
             return CallForValue([&trainer = self.get()] {
               return absl::StatusOr<double>(trainer.learning_rate());
             });
           })
      .def(
          "set_learning_rate",
          [](const Self& self, double lr) {
            Call([lr, &trainer = self.get()] { return trainer.SetLearningRate(lr); });
          },
          "lr"_a)
      .def(
          "parameters",
          [](const Self& self) {
            return CallForValue([&trainer = self.get()] { return AllOwned(trainer.Parameters()); });
          })
      .def(
          "export",
          [](const Self& self, const nb::bytes& path) {
            Call([file = ToPath(path), &trainer = self.get()] { return trainer.Export(file); });
          },
          "path"_a)
      .def(
          "save_checkpoint",
          [](const Self& self, const nb::bytes& directory, const DataPosition& position) {
            Call([&, folder = ToPath(directory), &trainer = self.get()] {
              return trainer.SaveCheckpoint(folder, position);
            });
          },
          "directory"_a, "position"_a)
      .def(
          "load_checkpoint",
          [](const Self& self, const nb::bytes& directory) {
            return CallForValue([folder = ToPath(directory), &trainer = self.get()] {
              return trainer.LoadCheckpoint(folder);
            });
          },
          "directory"_a);
}

}  // namespace

void BindTraining(nb::module_& module) {
  BindParameters(module);
  BindAutograd(module);
  BindTrainerOptions(module);
  BindTrainer(module);
}

}  // namespace weft::python
