#ifndef PLUGINS_SHM_SHARED_MEMORY_H_
#define PLUGINS_SHM_SHARED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "plugins/support/system.h"

namespace weft::plugin::shm {

// A mapped memfd that only its creator can write.
//
// It has no name in any file system, so it goes with the last process that holds it. All its pages
// are reserved and its size is sealed, so touching it cannot raise SIGBUS on either side.
class SharedMemory {
 public:
  // Writable memory, filled with zeros. `name` shows in /proc/PID/maps.
  static Status Create(const char* name, uint64_t size, SharedMemory* memory);

  // Maps a peer's memory read-only, after checking that the peer cannot take any of it away.
  static Status Import(const Descriptor& file, uint64_t size, SharedMemory* memory);

  SharedMemory() = default;
  SharedMemory(SharedMemory&& other) noexcept { *this = std::move(other); }
  SharedMemory& operator=(SharedMemory&& other) noexcept;
  ~SharedMemory();

  std::byte* data() const { return data_; }
  uint64_t size() const { return size_; }

  // What a peer imports. Only created memory has one, and only until CloseFile.
  int file() const { return file_.get(); }
  void CloseFile() { file_ = Descriptor(); }

 private:
  Status Map(int file, uint64_t size, int protection);

  Descriptor file_;
  std::byte* data_ = nullptr;
  uint64_t size_ = 0;
};

}  // namespace weft::plugin::shm

#endif  // PLUGINS_SHM_SHARED_MEMORY_H_
