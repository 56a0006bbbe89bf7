#include "core/transport/shared_object.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"

namespace weft {

absl::Status CheckSharedObject(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return absl::ErrnoToStatus(errno, "it cannot be opened");
  const absl::Cleanup closer = [file] { close(file); };
  struct stat info = {};
  ElfW(Ehdr) header = {};
  if (fstat(file, &info) != 0 || pread(file, &header, sizeof header, 0) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return InvalidArgument("it is not a shared library");
  }
  if (header.e_phentsize != sizeof(ElfW(Phdr))) {
    return InvalidArgument("it was built for another kind of machine");
  }
  const auto length = static_cast<uint64_t>(info.st_size);
  for (size_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment = {};
    const auto offset = static_cast<off_t>(header.e_phoff + i * sizeof segment);
    if (pread(file, &segment, sizeof segment, offset) != sizeof segment ||
        segment.p_offset > length || segment.p_filesz > length - segment.p_offset) {
      return InvalidArgument("it is truncated, at ", length, " bytes; install it again");
    }
  }
  return absl::OkStatus();
}

}  // namespace weft
