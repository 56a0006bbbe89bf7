#include "plugins/gdr/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include "plugins/gdr/errors.h"

namespace weft::plugin::gdr {
namespace {

// The system's libraries match its kernel and its cards' providers. Left to itself, the loader
// would prefer any copy that lies beside our other libraries.
std::string SystemFile(const char* name) {
  if (dlopen(name, RTLD_NOW | RTLD_NOLOAD) != nullptr) return name;
  for (const char* folder :
       {"/usr/lib/x86_64-linux-gnu/", "/usr/lib/aarch64-linux-gnu/", "/usr/lib64/"}) {
    std::string path = absl::StrCat(folder, name);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return name;
}

class SharedObject {
 public:
  Status Open(const std::string& chosen, const char* name, const char* setting) {
    file_ = chosen.empty() ? SystemFile(name) : chosen;
    handle_ = dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return {};
    return Unavailable("cannot load ", name, " (", dlerror(),
                       "); install rdma-core, or name the file in the setting ", setting);
  }

  template <typename Function>
  bool Find(const char* name, Function* function) {
    *function = reinterpret_cast<Function>(dlsym(handle_, name));
    return *function != nullptr;
  }

  template <typename Function>
  Status Require(const char* name, Function* function) {
    if (Find(name, function)) return {};
    return Unavailable(file_, " lacks ", name, "; gdr needs rdma-core 32 or later");
  }

 private:
  std::string file_;
  void* handle_ = nullptr;
};

}  // namespace

Status Library::Load(const std::string& verbs_file, const std::string& cm_file, Library* library) {
  SharedObject verbs;
  GDR_RETURN_IF_ERROR(verbs.Open(verbs_file, "libibverbs.so.1", "gdr.verbs_library"));
#define GDR_REQUIRE(name) GDR_RETURN_IF_ERROR(verbs.Require("ibv_" #name, &library->verbs.name));
  GDR_VERBS_FUNCTIONS(GDR_REQUIRE)
#undef GDR_REQUIRE
  GDR_RETURN_IF_ERROR(verbs.Require("_ibv_query_gid_ex", &library->verbs.query_gid_ex));
  verbs.Find("ibv_reg_dmabuf_mr", &library->verbs.reg_dmabuf_mr);

  SharedObject cm;
  GDR_RETURN_IF_ERROR(cm.Open(cm_file, "librdmacm.so.1", "gdr.cm_library"));
#define GDR_REQUIRE(name) GDR_RETURN_IF_ERROR(cm.Require("rdma_" #name, &library->cm.name));
  GDR_CM_FUNCTIONS(GDR_REQUIRE)
#undef GDR_REQUIRE
  return {};
}

}  // namespace weft::plugin::gdr
