#include "plugins/cuda/api/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <vector>

#include "absl/strings/str_cat.h"

namespace weft::cuda {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> Candidates(const LibraryName& name) {
  if (std::string path = Variable(name.variable.c_str()); !path.empty()) return {path};
  std::vector<std::string> paths = {name.soname};
  for (const std::string& home : {Variable("CUDA_HOME"), std::string("/usr/local/cuda")}) {
    if (!home.empty()) paths.push_back(absl::StrCat(home, "/lib64/", name.soname));
  }
  return paths;
}

}  // namespace

absl::StatusOr<Library> Library::Open(const LibraryName& name) {
  std::string first_error;
  for (std::string& path : Candidates(name)) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      return Library(handle, std::move(path));
    }
    const char* error = dlerror();
    if (first_error.empty()) first_error = error;
  }
  return absl::UnavailableError(absl::StrCat(first_error, "; install ", name.soname, ", or set ",
                                             name.variable, " to its path"));
}

void* Library::Find(const char* symbol) {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) absl::StrAppend(&missing_, missing_.empty() ? "" : ", ", symbol);
  return address;
}

absl::Status Library::status() const {
  if (missing_.empty()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(path_, " lacks ", missing_, "; it is too old, or is another library"));
}

}  // namespace weft::cuda
