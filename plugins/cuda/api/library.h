// NVIDIA's libraries are opened at run time, so that a plugin loads on a machine without them and
// can say what is missing. Each is reached through a table of function pointers:
//
//   #define WEFT_PIGEON_FUNCTIONS(F) F(pigeonFly) F(pigeonLand)
//   struct PigeonApi {
//     WEFT_SYMBOL_TABLE(WEFT_PIGEON_FUNCTIONS)
//   };
//
//   absl::StatusOr<PigeonApi> api = LoadTable<PigeonApi>({"WEFT_PIGEON_LIBRARY",
//   "libpigeon.so.1"});

#ifndef PLUGINS_CUDA_API_LIBRARY_H_
#define PLUGINS_CUDA_API_LIBRARY_H_

#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::cuda {

struct LibraryName {
  std::string variable;  // Names the file to open, if it is set.
  std::string soname;    // Otherwise this is sought by the system's loader, then in the toolkit.
};

// A library that stays open for the life of the process.
class Library {
 public:
  static absl::StatusOr<Library> Open(const LibraryName& name);

  // Null if there is no such symbol, which status() then reports.
  void* Find(const char* symbol);
  absl::Status status() const;

 private:
  Library(void* handle, std::string path) : handle_(handle), path_(std::move(path)) {}

  void* handle_;
  std::string path_;
  std::string missing_;
};

// Fails unless the library has every function of the table.
template <typename Table>
absl::StatusOr<Table> LoadTable(const LibraryName& name) {
  absl::StatusOr<Library> library = Library::Open(name);
  if (!library.ok()) return library.status();
  Table table;
  table.Resolve(*library);
  if (absl::Status status = library->status(); !status.ok()) return status;
  return table;
}

}  // namespace weft::cuda

// A header may define a function's name as a macro for its current version, such as
// cublasCreate_v2. Going through a second macro gives the name that is exported.
#define WEFT_SYMBOL_NAME(function) #function
#define WEFT_SYMBOL_MEMBER(function) decltype(&::function) function = nullptr;
#define WEFT_SYMBOL_LOOKUP(function) \
  function = reinterpret_cast<decltype(function)>(library.Find(WEFT_SYMBOL_NAME(function)));

#define WEFT_SYMBOL_TABLE(functions) \
  functions(WEFT_SYMBOL_MEMBER);     \
  void Resolve(::weft::cuda::Library& library) { functions(WEFT_SYMBOL_LOOKUP) }

#endif  // PLUGINS_CUDA_API_LIBRARY_H_
