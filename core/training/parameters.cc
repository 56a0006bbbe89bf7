#include "core/training/parameters.h"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/glob.h"
#include "core/base/status.h"
#include "core/session/model_state.h"
#include "core/training/parameter_roles.h"

namespace weft {
namespace {

using internal::Role;
using internal::Use;

constexpr char kExportAdvice[] =
    "export with do_constant_folding=False, or with optimize=False if dynamo=True";

std::string ModuleOf(const Role& role) {
  for (const Use& use : role.uses) {
    if (!use.node->scope.empty()) return use.node->scope;
  }
  for (const Node* node : role.readers) {
    if (!node->scope.empty()) return node->scope;
  }
  const std::string& name = role.initializer->name;
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

ParameterInfo InfoOf(const Role& role) {
  ParameterInfo info = {.name = role.initializer->name,
                        .module = ModuleOf(role),
                        .dtype = role.initializer->weight->dtype,
                        .shape = role.initializer->weight->shape,
                        .trainable = role.kind == Role::kWeight,
                        .reason = role.reason};
  for (const Node* node : role.readers) info.users.push_back(node->name);
  return info;
}

std::vector<size_t> Matching(std::string_view glob, std::span<const ParameterInfo> infos) {
  std::vector<size_t> matches;
  for (size_t i = 0; i < infos.size(); ++i) {
    if (MatchesGlob(glob, infos[i].name) ||
        (!infos[i].module.empty() && MatchesGlob(glob, infos[i].module))) {
      matches.push_back(i);
    }
  }
  return matches;
}

absl::Status MatchesNothing(std::string_view option, std::string_view glob,
                            std::span<const ParameterInfo> infos) {
  std::string advice = "; `weft plan --trainable` lists them";
  for (const std::string& wider : {absl::StrCat("*", glob, "*"), absl::StrCat(glob, "*")}) {
    if (!Matching(wider, infos).empty()) advice = absl::StrCat("; did you mean \"", wider, "\"?");
  }
  return InvalidArgument(option, " \"", glob, "\" matches no initializer's name or module", advice);
}

// A glob for a whole module must not pull in the module's constants. So it reaches constants only
// if it matches no weight.
absl::Status ApplyTrain(std::span<const std::string> globs, std::span<const Role> roles,
                        std::span<ParameterInfo> infos) {
  if (globs.empty()) return absl::OkStatus();
  for (ParameterInfo& info : infos) {
    if (std::exchange(info.trainable, false)) info.reason = "not matched by train";
  }
  for (const std::string& glob : globs) {
    const std::vector<size_t> matches = Matching(glob, infos);
    if (matches.empty()) return MatchesNothing("train", glob, infos);
    const Role& best =
        roles[std::ranges::min(matches, {}, [&](size_t i) { return roles[i].kind; })];
    if (best.kind == Role::kNoGradient) {
      return InvalidArgument("train \"", glob, "\" matches only what cannot train, such as \"",
                             best.initializer->name, "\" (", best.reason, ")");
    }
    for (const size_t i : matches) {
      if (roles[i].kind != best.kind) continue;
      infos[i].trainable = true;
      infos[i].reason = absl::StrCat("matched by train \"", glob, "\"");
    }
  }
  return absl::OkStatus();
}

absl::Status ApplyFreeze(std::span<const std::string> globs, std::span<ParameterInfo> infos) {
  for (const std::string& glob : globs) {
    const std::vector<size_t> matches = Matching(glob, infos);
    if (matches.empty()) return MatchesNothing("freeze", glob, infos);
    for (const size_t i : matches) {
      if (!std::exchange(infos[i].trainable, false)) continue;
      infos[i].reason = absl::StrCat("matched by freeze \"", glob, "\"");
    }
  }
  return absl::OkStatus();
}

std::string MergedWarning(const Role& role, bool trains) {
  constexpr size_t kMostShown = 3;
  const std::span shown = std::span(role.uses).first(std::min(role.uses.size(), kMostShown));
  const std::string places = absl::StrJoin(shown, ", ", [](std::string* out, const Use& use) {
    out->append(use.node->scope.empty() ? use.node->name : use.node->scope);
  });
  return absl::StrCat("\"", role.initializer->name,
                      "\" looks merged from equal parameters: it has ", role.uses.size(), " uses (",
                      places, role.uses.size() > kMostShown ? ", ...)" : ")",
                      trains ? ", which will train as one" : ", none of which will train",
                      ". To keep them apart, add a little noise to each parameter and buffer "
                      "before exporting");
}

// Whether `copy` holds the matrix `table`, as it is or transposed.
absl::StatusOr<bool> IsCopyOf(const Weight& copy, const Weight& table) {
  const int64_t rows = table.shape[0];
  const int64_t columns = table.shape[1];
  const bool transposed = copy.shape == Shape{columns, rows};
  if (!transposed && copy.shape != table.shape) return false;
  WEFT_ASSIGN_OR_RETURN(const Tensor a, table.Load());
  WEFT_ASSIGN_OR_RETURN(const Tensor b, copy.Load());
  if (copy.shape == table.shape && std::ranges::equal(a.bytes(), b.bytes())) return true;
  if (!transposed) return false;
  // A vocabulary is large, and a spread of its rows is proof enough.
  for (int64_t row = 0; row < rows; row += 1 + (rows / 64)) {
    for (int64_t column = 0; column < columns; ++column) {
      if (a.data<float>()[(row * columns) + column] != b.data<float>()[(column * rows) + row]) {
        return false;
      }
    }
  }
  return true;
}

bool IsMatrixOf(const Role& role, std::string_view op) {
  return role.kind == Role::kWeight && role.initializer->weight->shape.size() == 2 &&
         std::ranges::any_of(role.uses, [&](const Use& use) { return use.node->Is(op); });
}

absl::Status AddWarnings(std::span<const Role> roles, ParameterReport& report) {
  const auto trains = [&](size_t i) { return report.initializers[i].trainable; };
  for (size_t i = 0; i < roles.size(); ++i) {
    if (roles[i].looks_merged && (trains(i) || roles[i].hides_weight)) {
      report.warnings.push_back(MergedWarning(roles[i], trains(i)));
    }
    if (!IsMatrixOf(roles[i], "Gather")) continue;
    const Value& table = *roles[i].initializer;
    for (size_t j = 0; j < roles.size(); ++j) {
      if (i == j || !(trains(i) || trains(j))) continue;
      if (!IsMatrixOf(roles[j], "MatMul") && !IsMatrixOf(roles[j], "Gemm")) continue;
      const Value& head = *roles[j].initializer;
      WEFT_ASSIGN_OR_RETURN(const bool is_copy, IsCopyOf(*head.weight, *table.weight));
      if (!is_copy) continue;
      report.warnings.push_back(
          absl::StrCat("\"", head.name, "\" looks like an untied copy of \"", table.name,
                       "\", so the two will train apart. To keep ", "them tied, ", kExportAdvice));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ParameterReport> ListParameters(const Model& model,
                                               const ParameterOptions& options) {
  const Graph& graph = internal::ModelState::Of(model).graph;
  WEFT_ASSIGN_OR_RETURN(const std::vector<Role> roles, internal::FindRoles(graph));
  ParameterReport report;
  for (const Role& role : roles) report.initializers.push_back(InfoOf(role));
  WEFT_RETURN_IF_ERROR(ApplyTrain(options.train, roles, report.initializers));
  WEFT_RETURN_IF_ERROR(ApplyFreeze(options.freeze, report.initializers));
  WEFT_RETURN_IF_ERROR(AddWarnings(roles, report));
  return report;
}

}  // namespace weft
