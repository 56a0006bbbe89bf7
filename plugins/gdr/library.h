#ifndef PLUGINS_GDR_LIBRARY_H_
#define PLUGINS_GDR_LIBRARY_H_

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <functional>
#include <memory>
#include <string>

#include "core/transport/sdk/status.h"

// Posting and polling are inline calls through a context's own table, so they are not here.
#define GDR_VERBS_FUNCTIONS(X) \
  X(ack_cq_events)             \
  X(alloc_pd)                  \
  X(create_comp_channel)       \
  X(create_cq)                 \
  X(create_qp)                 \
  X(dealloc_pd)                \
  X(dereg_mr)                  \
  X(destroy_comp_channel)      \
  X(destroy_cq)                \
  X(destroy_qp)                \
  X(free_device_list)          \
  X(get_cq_event)              \
  X(get_device_list)           \
  X(query_device)              \
  X(query_port)                \
  X(reg_mr)                    \
  X(wc_status_str)

#define GDR_CM_FUNCTIONS(X) \
  X(accept)                 \
  X(ack_cm_event)           \
  X(bind_addr)              \
  X(connect)                \
  X(create_event_channel)   \
  X(create_id)              \
  X(create_qp)              \
  X(destroy_event_channel)  \
  X(destroy_id)             \
  X(destroy_qp)             \
  X(disconnect)             \
  X(event_str)              \
  X(free_devices)           \
  X(get_cm_event)           \
  X(get_devices)            \
  X(listen)                 \
  X(reject)                 \
  X(resolve_addr)           \
  X(resolve_route)          \
  X(set_option)

namespace weft::plugin::gdr {

// libibverbs and librdmacm, loaded at run time so that the plugin itself loads on any machine. They
// are never unloaded.
struct Library {
  // An empty name means the machine's own file.
  static Status Load(const std::string& verbs_file, const std::string& cm_file, Library* library);

  struct Verbs {
#define GDR_DECLARE(name) decltype(&ibv_##name) name = nullptr;
    GDR_VERBS_FUNCTIONS(GDR_DECLARE)
    GDR_DECLARE(reg_dmabuf_mr)  // Null before rdma-core 34.
#undef GDR_DECLARE
    decltype(&_ibv_query_gid_ex) query_gid_ex = nullptr;
  } verbs;

  struct Cm {
#define GDR_DECLARE(name) decltype(&rdma_##name) name = nullptr;
    GDR_CM_FUNCTIONS(GDR_DECLARE)
#undef GDR_DECLARE
  } cm;
};

// One of the libraries' objects, with the function that destroys it.
template <typename T>
using Handle = std::unique_ptr<T, std::function<void(T*)>>;

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_LIBRARY_H_
