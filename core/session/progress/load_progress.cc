#include "core/session/progress/load_progress.h"

#include <utility>

namespace weft::internal {
namespace {

thread_local const LoadWatch* innermost = nullptr;

}  // namespace

LoadWatch::LoadWatch() : outer_(std::exchange(innermost, this)) {}

LoadWatch::~LoadWatch() { innermost = outer_; }

std::shared_ptr<LoadProgress> LoadWatch::Current() {
  return innermost == nullptr ? nullptr : innermost->progress_;
}

}  // namespace weft::internal
