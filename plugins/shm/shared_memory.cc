#include "plugins/shm/shared_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <string>

namespace weft::plugin::shm {
namespace {

// F_SEAL_FUTURE_WRITE spares the mappings that exist, and forbids writes and holes otherwise.
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL;

Status Reserve(int file, uint64_t size) {
  const std::string action = "reserve " + std::to_string(size) + " bytes of shared memory";
  // Going over this limit would raise SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    return {Code::kResourceExhausted, "cannot " + action + ": `ulimit -f` is lower"};
  }
  // A signal undoes a whole call, so under a profiler's timer a large one might never finish.
  for (uint64_t offset = 0; offset < size;) {
    const uint64_t piece = std::min(size - offset, 4 * kMiB);
    if (fallocate(file, 0, static_cast<off_t>(offset), static_cast<off_t>(piece)) == 0) {
      offset += piece;
    } else if (errno != EINTR) {
      return SystemError(action);
    }
  }
  return {};
}

}  // namespace

Status SharedMemory::Create(const char* name, uint64_t size, SharedMemory* memory) {
  SharedMemory made;
  made.file_ = Descriptor(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!made.file_.is_open()) return SystemError("create shared memory");
  if (Status status = Reserve(made.file(), size); !status.ok()) return status;
  if (Status status = made.Map(made.file(), size, PROT_READ | PROT_WRITE); !status.ok()) {
    return status;
  }
  if (fcntl(made.file(), F_ADD_SEALS, kSeals) != 0) {
    return SystemError("seal shared memory, which takes Linux 5.1 or later");
  }
  *memory = std::move(made);
  return {};
}

Status SharedMemory::Import(const Descriptor& file, uint64_t size, SharedMemory* memory) {
  if (!file.is_open()) {
    return {Code::kResourceExhausted,
            "the descriptor of the peer's shared memory did not arrive; raise `ulimit -n`"};
  }
  // The seals come first: only then is the rest certain to stay true.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals) return ProtocolError("its memory is not sealed");
  struct stat info{};
  struct statfs system{};
  if (fstat(file.get(), &info) != 0 || fstatfs(file.get(), &system) != 0) {
    return SystemError("examine the peer's shared memory");
  }
  if (size == 0 || static_cast<uint64_t>(info.st_size) != size) {
    return ProtocolError("its memory is not the size that it claims");
  }
  if (system.f_type != TMPFS_MAGIC || static_cast<uint64_t>(info.st_blocks) * 512 < size) {
    return ProtocolError("its memory is not reserved");
  }
  SharedMemory imported;
  if (Status status = imported.Map(file.get(), size, PROT_READ); !status.ok()) return status;
  *memory = std::move(imported);
  return {};
}

Status SharedMemory::Map(int file, uint64_t size, int protection) {
  void* data = mmap(nullptr, size, protection, MAP_SHARED, file, 0);
  if (data == MAP_FAILED) return SystemError("map shared memory");
  // A forked child would otherwise see, and could change, what this process and its peers exchange.
  madvise(data, size, MADV_DONTFORK);
  data_ = static_cast<std::byte*>(data);
  size_ = size;
  return {};
}

SharedMemory& SharedMemory::operator=(SharedMemory&& other) noexcept {
  std::swap(file_, other.file_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

SharedMemory::~SharedMemory() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace weft::plugin::shm
