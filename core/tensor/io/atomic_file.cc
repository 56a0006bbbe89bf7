#include "core/tensor/io/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "absl/time/clock.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace weft::internal {
namespace {

// No signal interrupts a write or a sync, so each is kept short.
constexpr uint64_t kBytesPerWrite = 4 * kMiB;
constexpr uint64_t kBytesPerSync = 64 * kMiB;

std::string PathOfDescriptor(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

}  // namespace

absl::StatusOr<std::unique_ptr<AtomicFile>> AtomicFile::Create(const std::string& path,
                                                               Cancellation cancellation) {
  std::unique_ptr<AtomicFile> file(new AtomicFile(path, std::move(cancellation)));
  WEFT_RETURN_IF_ERROR(file->Open());
  return file;
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status AtomicFile::SystemError() const {
  const int error = errno;
  absl::Status status = absl::ErrnoToStatus(error, absl::StrCat("cannot write ", path_));
  // Abseil's code for it, OutOfRange, would blame the caller's input.
  if (error == EFBIG) return absl::ResourceExhaustedError(status.message());
  return status;
}

std::string AtomicFile::MakeTemporaryName() const {
  return absl::StrCat(ParentFolder(target_), "/.weft-", getpid(), "-", fd_.get(), "-",
                      absl::GetCurrentTimeNanos(), ".tmp");
}

absl::Status AtomicFile::Open() {
  struct stat existing{};
  const bool exists = stat(path_.c_str(), &existing) == 0;
  if (exists) {
    if (!S_ISREG(existing.st_mode)) {
      return InvalidArgument("cannot write ", path_, ": it is ",
                             S_ISDIR(existing.st_mode) ? "a folder" : "not a regular file");
    }
    if (access(path_.c_str(), W_OK) != 0) return SystemError();
    WEFT_ASSIGN_OR_RETURN(target_, RealPath(path_));
  } else if (errno != ENOENT) {
    return SystemError();
  }

  const std::string folder = ParentFolder(target_);
  fd_ = UniqueFd(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  // Commit names the file through /proc, which a container may lack.
  if (!fd_.is_open() || access(PathOfDescriptor(fd_.get()).c_str(), F_OK) != 0) {
    const std::string name = MakeTemporaryName();
    const int fd = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (fd < 0 && errno == ENOENT) {
      return absl::NotFoundError(
          absl::StrCat("cannot write ", path_, ": the folder ", folder, " does not exist"));
    }
    if (fd < 0) return SystemError();
    fd_ = UniqueFd(fd);
    temporary_ = name;
  }
  if (exists) fchmod(fd_.get(), existing.st_mode & 0777);  // Some file systems have no modes.
  return absl::OkStatus();
}

absl::Status AtomicFile::WriteAt(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    WEFT_RETURN_IF_ERROR(cancellation_.reason());
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(fd_.get(), bytes.data(), std::min(bytes.size(), kBytesPerWrite),
                                  static_cast<off_t>(offset)));
    if (count < 0) return SystemError();
    bytes.remove_prefix(count);
    offset += count;
    size_ = std::max(size_, offset);
    unsynced_ += count;
    if (unsynced_ >= kBytesPerSync) WEFT_RETURN_IF_ERROR(Sync());
  }
  return absl::OkStatus();
}

absl::Status AtomicFile::Sync() {
  unsynced_ = 0;
  // Some file systems report a full disk only now.
  return fdatasync(fd_.get()) == 0 || errno == EINVAL ? absl::OkStatus() : SystemError();
}

absl::Status AtomicFile::Commit() {
  WEFT_RETURN_IF_ERROR(Sync());
  WEFT_RETURN_IF_ERROR(cancellation_.reason());
  if (temporary_.empty()) {
    const std::string source = PathOfDescriptor(fd_.get());
    const auto link_as = [&](const std::string& name) {
      return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    const std::string name = MakeTemporaryName();
    if (link_as(target_)) return absl::OkStatus();
    // A link cannot replace a file, so the finished file has another name for an instant.
    if (errno != EEXIST || !link_as(name)) return SystemError();
    temporary_ = name;
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) return SystemError();
  temporary_.clear();
  return absl::OkStatus();
}

}  // namespace weft::internal
