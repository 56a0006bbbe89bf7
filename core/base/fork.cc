#include "core/base/fork.h"

#include <pthread.h>
#include <sys/mman.h>

#include <new>

namespace weft::internal {
namespace {

using Word = std::atomic<uint64_t>;

// A word that every fork finds zero. The kernel sees to that even for a raw clone, which runs no
// handler. One before Linux 4.14 cannot, and only then does the process get a handler.
Word* MakeWipedWord() {
  void* page =
      mmap(nullptr, sizeof(Word), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page != MAP_FAILED) {
    if (madvise(page, sizeof(Word), MADV_WIPEONFORK) == 0) return new (page) Word(0);
    munmap(page, sizeof(Word));
  }
  static Word plain = 0;
  pthread_atfork(nullptr, nullptr, [] { plain = 0; });
  return &plain;
}

// This process's number, which is above 1 in a fork of one that has asked.
const Word& Generation() {
  static Word* const current = MakeWipedWord();
  // A child inherits this count, so the number that it draws is above all its ancestors'.
  static Word drawn = 0;
  if (uint64_t none = 0; current->load(std::memory_order_relaxed) == 0) {
    current->compare_exchange_strong(none, ++drawn);
  }
  return *current;
}

}  // namespace

Origin::Origin()
    : current_(&Generation()), generation_(current_->load(std::memory_order_relaxed)) {}

absl::Status Origin::Refusal() {
  return absl::FailedPreconditionError(
      "this object was made before the process forked, and only the parent may use it; start "
      "processes with exec, as `weft launch` and multiprocessing's \"spawn\" method do");
}

bool IsFork() { return Generation().load(std::memory_order_relaxed) != 1; }

}  // namespace weft::internal
