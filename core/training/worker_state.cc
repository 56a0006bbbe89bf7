#include "core/training/worker_state.h"

#include <algorithm>

namespace weft::internal {

Tensor Variable::Read() const {
  std::lock_guard lock(mutex_);
  return value_;
}

Tensor Variable::Exchange(Tensor value) {
  std::lock_guard lock(mutex_);
  return std::exchange(value_, std::move(value));
}

bool Variable::Overwrite(const Tensor& value) {
  std::lock_guard lock(mutex_);
  if (!IsOverwritable(value_) || value.device() != nullptr || value_.dtype() != value.dtype() ||
      value_.shape() != value.shape()) {
    return false;
  }
  std::ranges::copy(value.bytes(), value_.mutable_data());
  return true;
}

bool IsOverwritable(const Tensor& tensor) {
  // A lost peer's pins are gone, but it may wake up and read what was exported to it.
  return tensor.is_exclusive() && tensor.device() == nullptr && tensor.storage()->arena() == 0;
}

std::shared_ptr<Variable> VariableTable::Open(const std::string& key) {
  std::lock_guard lock(mutex_);
  if (variables_.size() >= next_sweep_) {
    std::erase_if(variables_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * (variables_.size() + 1);
  }
  std::weak_ptr<Variable>& entry = variables_[key];
  std::shared_ptr<Variable> variable = entry.lock();
  if (variable == nullptr) entry = variable = std::make_shared<Variable>();
  return variable;
}

Tensor TensorTable::Find(const std::string& key) const {
  std::lock_guard lock(mutex_);
  const auto entry = tensors_.find(key);
  return entry == tensors_.end() ? Tensor() : entry->second;
}

Tensor TensorTable::Take(const std::string& key) {
  std::lock_guard lock(mutex_);
  const auto entry = tensors_.find(key);
  return entry == tensors_.end() ? Tensor() : std::exchange(entry->second, Tensor());
}

Tensor TensorTable::PutOrTake(const std::string& key, const Tensor& value) {
  std::lock_guard lock(mutex_);
  Tensor& entry = tensors_[key];
  return std::exchange(entry, entry ? Tensor() : value);
}

std::shared_ptr<TensorTable> WorkerContext::OpenPass(uint64_t pass, PassRole role) {
  if (role == PassRole::kNeither) return nullptr;
  std::lock_guard lock(mutex_);
  std::shared_ptr<TensorTable> saved = passes_[pass];
  if (saved == nullptr) saved = passes_[pass] = std::make_shared<TensorTable>();
  if (role == PassRole::kBackward) passes_.erase(pass);
  pass_count_.store(passes_.size(), std::memory_order_relaxed);
  return saved;
}

StepContext ContextTable::Enter(const ContextMessage& message) {
  StepContext step{contexts_.FindOrAdd(message.context,
                                       [&] { return std::make_shared<WorkerContext>(census_); })};
  step.saved = step.context->OpenPass(message.pass, message.role);
  return step;
}

}  // namespace weft::internal
