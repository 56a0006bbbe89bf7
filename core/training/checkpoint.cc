#include "core/training/checkpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "core/base/file.h"
#include "core/base/size_limits.h"
#include "core/base/status.h"
#include "core/base/wait_hook.h"
#include "core/tensor/io/atomic_file.h"
#include "core/tensor/io/tensor_file.h"
#include "core/training/checkpoint_manifest.h"

namespace weft::internal {
namespace {

constexpr absl::Duration kLockPatience = absl::Minutes(5);

// A checkpoint's folder, locked: against everyone by a saver, and against savers by a reader. The
// kernel drops the lock of a process that dies.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  // Closing is not enough if the process has forked meanwhile.
  ~Folder() {
    if (fd_.is_open()) flock(fd_.get(), LOCK_UN);
  }

  // `mode` is LOCK_EX or LOCK_SH.
  absl::Status Lock(int mode) {
    const int fd = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR) return InvalidArgument("it is not a folder");
    if (fd < 0) return absl::ErrnoToStatus(errno, "cannot open the folder");
    fd_ = UniqueFd(fd);
    const auto try_lock = [&](absl::Duration) {
      // Any other error means that the file system has no locks.
      if (flock(fd, mode | LOCK_NB) == 0 || errno != EWOULDBLOCK) return true;
      absl::SleepFor(absl::Milliseconds(2));
      return false;
    };
    WEFT_ASSIGN_OR_RETURN(const bool is_locked, WaitInterruptibly(kLockPatience, try_lock));
    if (is_locked) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("another process has been using it for ",
                                               absl::FormatDuration(kLockPatience)));
  }

  std::string PathOf(std::string_view name) const { return absl::StrCat(path_, "/", name); }

  // Puts the names of its files on disk.
  absl::Status Sync() const {
    if (fsync(fd_.get()) == 0 || errno == EINVAL) return absl::OkStatus();
    return absl::ErrnoToStatus(errno, "cannot put the folder on disk");
  }

  absl::StatusOr<Manifest> ReadManifest() const {
    WEFT_ASSIGN_OR_RETURN(const File file, File::Open(PathOf(kManifestName)));
    WEFT_ASSIGN_OR_RETURN(const Mapping text, file.Map(0, file.size()));
    absl::StatusOr<Manifest> manifest = ParseManifest(text.bytes());
    if (manifest.ok()) return manifest;
    return InvalidArgument(kManifestName, " ", manifest.status().message());
  }

  // Removes what earlier and unfinished saves left. While the manifest cannot be read, nothing says
  // which files those are.
  void RemoveUnusedFiles() const {
    const absl::StatusOr<Manifest> manifest = ReadManifest();
    if (!manifest.ok() && !absl::IsNotFound(manifest.status())) return;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path_, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (manifest.ok() && std::ranges::count(manifest->parts, name, &Manifest::Part::name) > 0) {
        continue;
      }
      if (IsNameFromASave(name)) unlink(entry->path().c_str());
    }
  }

 private:
  const std::string path_;
  UniqueFd fd_;
};

// The size and checksum of a file.
absl::StatusOr<Manifest::Part> Measure(const Folder& folder, const std::string& name) {
  WEFT_ASSIGN_OR_RETURN(const File file, File::Open(folder.PathOf(name)));
  WEFT_ASSIGN_OR_RETURN(const Mapping mapping, file.Map(0, file.size()));
  return Manifest::Part{name, file.size(), ChecksumOf(mapping.bytes()), {}};
}

std::string Describe(const CheckpointEntry& entry) {
  return absl::StrCat(entry.slot, entry.slot.empty() ? "" : " of ", "parameter \"", entry.parameter,
                      "\"");
}

absl::StatusOr<Manifest::Part> WritePart(const Folder& folder, const std::string& name,
                                         std::span<const NamedTensor> tensors) {
  WEFT_RETURN_IF_ERROR(WriteTensorFile(folder.PathOf(name), tensors));
  WEFT_ASSIGN_OR_RETURN(Manifest::Part part, Measure(folder, name));
  for (const auto& [key, tensor] : tensors) part.tensors[key] = tensor.shape();
  return part;
}

// The new checkpoint takes the old one's place in the one call of rename.
absl::Status Save(const Folder& folder, const CheckpointState& state,
                  std::span<const CheckpointEntry> entries, FetchEntry fetch, uint64_t file_bytes) {
  std::random_device random;
  const uint64_t save = (uint64_t{random()} << 32) | random();
  Manifest manifest = {state, {}};
  for (size_t next = 0; next < entries.size();) {
    std::vector<NamedTensor> tensors;
    for (uint64_t bytes = 0; next < entries.size(); ++next) {
      const CheckpointEntry& entry = entries[next];
      bytes += NumElements(entry.shape) * sizeof(float);
      if (bytes > file_bytes && !tensors.empty()) break;
      WEFT_ASSIGN_OR_RETURN(Tensor tensor, fetch(next));
      if (tensor.dtype() != DType::kFloat32 || tensor.shape() != entry.shape) {
        return absl::InternalError(
            absl::StrCat(Describe(entry), " came as ", tensor.type_string()));
      }
      tensors.push_back({KeyOf(entry), std::move(tensor)});
    }
    WEFT_ASSIGN_OR_RETURN(Manifest::Part part,
                          WritePart(folder, PartName(save, manifest.parts.size()), tensors));
    manifest.parts.push_back(std::move(part));
  }

  // One that could not be read must not replace one that can.
  const std::string text = FormatManifest(manifest);
  if (const absl::Status size = CheckJsonSize(text); !size.ok()) {
    return InvalidArgument("its manifest ", size.message());
  }
  const std::string draft = folder.PathOf(DraftManifestName(save));
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<AtomicFile> file, AtomicFile::Create(draft));
  WEFT_RETURN_IF_ERROR(file->Append(text));
  WEFT_RETURN_IF_ERROR(file->Commit());
  WEFT_RETURN_IF_ERROR(folder.Sync());
  const std::string target = folder.PathOf(kManifestName);
  if (std::rename(draft.c_str(), target.c_str()) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot replace the manifest");
}

absl::Status Write(const std::string& directory, const CheckpointState& state,
                   std::span<const CheckpointEntry> entries, FetchEntry fetch,
                   uint64_t file_bytes) {
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot make the folder");
  Folder folder(directory);
  WEFT_RETURN_IF_ERROR(folder.Lock(LOCK_EX));
  // First as well as last, as what a crash left may be all that fills the disk. The sync makes sure
  // that no power cut brings back a manifest whose files are gone.
  WEFT_RETURN_IF_ERROR(folder.Sync());
  folder.RemoveUnusedFiles();
  absl::Status status = Save(folder, state, entries, fetch, file_bytes);
  if (status.ok()) WEFT_RETURN_IF_ERROR(folder.Sync());
  folder.RemoveUnusedFiles();
  return status;
}

// The index of each entry, by key, if the checkpoint holds just those.
absl::StatusOr<std::map<std::string, size_t>> Match(const Manifest& manifest,
                                                    std::span<const CheckpointEntry> entries) {
  std::map<std::string, Shape> saved;
  for (const Manifest::Part& part : manifest.parts) {
    saved.insert(part.tensors.begin(), part.tensors.end());
  }
  constexpr char kAdvice[] =
      "; it is from another model, or other parameters or optimizer settings";
  std::map<std::string, size_t> indices;
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto found = saved.extract(KeyOf(entries[i]));
    if (!found) return InvalidArgument("it has no ", Describe(entries[i]), kAdvice);
    if (found.mapped() != entries[i].shape) {
      return InvalidArgument("its ", Describe(entries[i]), " is ", FormatShape(found.mapped()),
                             ", but the model's is ", FormatShape(entries[i].shape));
    }
    indices[found.key()] = i;
  }
  if (saved.empty()) return indices;
  return InvalidArgument("it holds \"", saved.begin()->first,
                         "\", which this trainer does not have", kAdvice);
}

absl::Status Verify(const Folder& folder, const Manifest::Part& part) {
  const absl::StatusOr<Manifest::Part> found = Measure(folder, part.name);
  if (absl::IsNotFound(found.status())) {
    return InvalidArgument(part.name, " is missing; copy the whole folder");
  }
  WEFT_RETURN_IF_ERROR(found.status());
  if (found->bytes != part.bytes) {
    return InvalidArgument(part.name, " is ", found->bytes < part.bytes ? "truncated" : "damaged",
                           ": it has ", found->bytes, " bytes, and was saved with ", part.bytes);
  }
  if (found->checksum == part.checksum) return absl::OkStatus();
  return InvalidArgument(part.name, " is damaged: its checksum is wrong");
}

absl::Status Deliver(const Folder& folder, const Manifest::Part& part,
                     const std::map<std::string, size_t>& indices, StoreEntry store) {
  WEFT_ASSIGN_OR_RETURN(std::vector<NamedTensor> tensors, ReadTensorFile(folder.PathOf(part.name)));
  const auto is_listed = [&](const NamedTensor& named) {
    const auto listed = part.tensors.find(named.name);
    return listed != part.tensors.end() && named.tensor.shape() == listed->second &&
           named.tensor.dtype() == DType::kFloat32;
  };
  if (tensors.size() != part.tensors.size() || !std::ranges::all_of(tensors, is_listed)) {
    return InvalidArgument(part.name, " does not hold the tensors that the manifest lists");
  }
  for (auto& [key, tensor] : tensors) {
    WEFT_RETURN_IF_ERROR(store(indices.at(key), std::move(tensor)));
  }
  return absl::OkStatus();
}

absl::Status Load(const Folder& folder, const Manifest& manifest, const std::string& optimizer,
                  std::span<const CheckpointEntry> entries, StoreEntry store) {
  if (manifest.state.optimizer != optimizer) {
    return InvalidArgument("it was saved with the optimizer ", manifest.state.optimizer, ", not ",
                           optimizer);
  }
  WEFT_ASSIGN_OR_RETURN(const auto indices, Match(manifest, entries));
  for (const Manifest::Part& part : manifest.parts) WEFT_RETURN_IF_ERROR(Verify(folder, part));
  for (const Manifest::Part& part : manifest.parts) {
    WEFT_RETURN_IF_ERROR(Deliver(folder, part, indices, store));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteCheckpoint(const std::string& directory, const CheckpointState& state,
                             std::span<const CheckpointEntry> entries, FetchEntry fetch,
                             uint64_t file_bytes) {
  return Annotate(Write(directory, state, entries, fetch, file_bytes),
                  absl::StrCat("cannot save a checkpoint in ", directory));
}

absl::StatusOr<CheckpointState> ReadCheckpoint(const std::string& directory,
                                               const std::string& optimizer,
                                               std::span<const CheckpointEntry> entries,
                                               StoreEntry store) {
  Folder folder(directory);
  absl::Status status = folder.Lock(LOCK_SH);
  const absl::StatusOr<Manifest> manifest = status.ok() ? folder.ReadManifest() : status;
  if (absl::IsNotFound(manifest.status())) {
    return absl::NotFoundError(absl::StrCat("there is no checkpoint in ", directory));
  }
  status = manifest.ok() ? Load(folder, *manifest, optimizer, entries, store) : manifest.status();
  if (status.ok()) return manifest->state;
  // A caller starts afresh on NotFound, and then saves over what is here.
  if (absl::IsNotFound(status)) status = absl::FailedPreconditionError(status.message());
  return Annotate(status, absl::StrCat("cannot load the checkpoint in ", directory));
}

}  // namespace weft::internal
