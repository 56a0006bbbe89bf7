// The C ABI between a host and a transport plugin. It is C99, and all that a plugin must match.
//
// transport.h says what each call means; its C++ classes mirror these tables. This file says how
// the calls cross a shared object's boundary:
//
// - A plugin exports one function, WeftGetTransportPlugin.
// - Every struct starts with `struct_size`, its size as its writer was compiled. Fields are only
//   ever appended. A reader treats fields beyond that size as zero, and zero always means "absent".
//   So an appended function is optional, and no struct ends in padding, where a field could hide.
// - Structs cross one at a time and by pointer: never by value, in an array, or inside another.
// - Neither side frees the other's memory. A pointer that is passed as an argument, and whatever it
//   points to, is borrowed for that call only, unless its comment says otherwise.
// - Bytes are a pointer and a size, with no terminator. The pointer may be null if the size is 0.
// - Every function is thread-safe, and none unwinds.

#ifndef CORE_TRANSPORT_SDK_ABI_H_
#define CORE_TRANSPORT_SDK_ABI_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Changes only if old and new can no longer work together. Appending a field does not change it.
#define WEFT_TRANSPORT_ABI_VERSION 1

// A failure. Success is a null pointer to one.
typedef struct WeftStatus {
  size_t struct_size;
  int32_t code;  // As absl::StatusCode. 0 is a failure too, of no stated kind.
  const char* message;
  size_t message_size;
} WeftStatus;

// How every result returns. It is called exactly once, with the `context` that was passed beside
// it, which the caller owns. One named `reply` is called before the function that takes it returns.
// One named `done` may be called later, on any thread. `data` is empty unless a comment names it.
typedef void (*WeftCallback)(void* context, const WeftStatus* error, const char* data, size_t size);

typedef struct WeftTensorView {
  size_t struct_size;
  void* data;  // The host's. A source is lent until its release is done, a destination until done.
  uint64_t size;
  uint32_t memory_kind;  // 0: host memory. 1: GPU memory.
  int32_t device;
  uint64_t arena;     // As this instance's `allocate` set it, or 0 for any other memory.
  void* ready_event;  // The host's, and lent for as long as `data`. Null for host memory.
} WeftTensorView;

typedef struct WeftPeerInfo {
  size_t struct_size;
  uint64_t id;
  const char* endpoint;
  size_t endpoint_size;
  const char* secret;
  size_t secret_size;
  const char* dialled_address;
  size_t dialled_address_size;
} WeftPeerInfo;

typedef struct WeftDeviceInfo {
  size_t struct_size;
  int32_t device;
  int32_t numa_node;
  const char* pci_address;  // The host's, and lent for as long as the environment.
  size_t pci_address_size;
} WeftDeviceInfo;

// The host's GPUs. Each function takes WeftEnvironment's `self` first. One that fills a struct gets
// it zeroed, and fills no more than the `struct_size` that the plugin set.
typedef struct WeftDevices {
  size_t struct_size;
  // Returns 0 if `position`, counted from 0, is beyond the last GPU.
  int32_t (*describe)(void* self, uint32_t position, WeftDeviceInfo* info);
  void (*when_ready)(void* self, const WeftTensorView* view, WeftCallback done, void* context);
  void (*copy)(void* self, const WeftTensorView* to, const WeftTensorView* from, WeftCallback done,
               void* context);
  // The block's data and event are the host's, and lent until `free_block`.
  void (*allocate)(void* self, int32_t device, uint32_t memory_kind, uint64_t size,
                   WeftTensorView* block);
  void (*free_block)(void* self, void* data);
  void (*find_arena)(void* self, const WeftTensorView* view, WeftTensorView* arena);
  // The descriptor is the plugin's to close.
  int32_t (*export_dma_buf)(void* self, const WeftTensorView* arena);
  void (*flush_writes)(void* self, int32_t device, WeftCallback reply, void* context);
} WeftDevices;

// What the host offers one transport. Each function takes `self` first.
typedef struct WeftEnvironment {
  size_t struct_size;
  void* self;  // The host's. Valid until the transport's `destroy` returns.
  // Replies with the value as data, or with an error if the user gave none.
  // Ask for each during `create`: the host refuses those that were not asked for, as misspelt.
  void (*setting)(void* self, const char* name, size_t name_size, WeftCallback reply,
                  void* context);
  // `severity` is 0 for debugging, 1 for information, 2 for a warning and 3 for an error.
  void (*log)(void* self, uint32_t severity, const char* message, size_t size);
  // Calls work(context) exactly once.
  void (*defer)(void* self, void (*work)(void* context), void* context);
  void (*send_to_twin)(void* self, uint64_t peer, const char* message, size_t size);
  void (*report_failure)(void* self, uint64_t peer, const WeftStatus* cause);
  void (*on_link_message)(void* self, uint64_t peer, const char* message, size_t size);
  uint64_t (*on_accept)(void* self, const char* remote_address, size_t size);
  void (*on_control_message)(void* self, uint64_t peer, const char* message, size_t size);
  // Null if the host has no GPU. The host's, and valid as long as `self`.
  const WeftDevices* devices;
} WeftEnvironment;

// The capabilities. Each function takes WeftTransport's `self` first. All are required,
// unless a comment says otherwise.

typedef struct WeftBootstrap {
  size_t struct_size;
  // Replies with the bound address as data.
  void (*listen)(void* self, const char* address, size_t size, WeftCallback reply, void* context);
  void (*dial)(void* self, uint64_t peer, const char* address, size_t size, int64_t timeout_ms,
               WeftCallback done, void* context);
  void (*send_control)(void* self, uint64_t peer, const char* message, size_t size);
  void (*hang_up)(void* self, uint64_t peer);
} WeftBootstrap;

typedef struct WeftLink {
  size_t struct_size;
  void (*send_message)(void* self, uint64_t peer, const char* message, size_t size);
} WeftLink;

typedef struct WeftAllocator {
  size_t struct_size;
  // Fills no more of `block`, which comes zeroed, than the `struct_size` that the host set. Its
  // data is the plugin's, and lent until `free_block`.
  void (*allocate)(void* self, uint64_t size, WeftTensorView* block);
  void (*free_block)(void* self, void* data);
  void (*trim)(void* self);
} WeftAllocator;

typedef struct WeftAdoption {
  size_t struct_size;
  // The result is null, or the plugin's and lent until `end_adoption`.
  const void* (*adopt)(void* self, uint64_t peer, uint64_t id, uint64_t size, const char* options,
                       size_t options_size);
  void (*end_adoption)(void* self, uint64_t peer, uint64_t id);
} WeftAdoption;

typedef struct WeftPolling {
  size_t struct_size;
  int32_t (*progress)(void* self);
  int32_t (*arm)(void* self);
  // The descriptor is the plugin's, and open until `destroy`.
  int32_t (*descriptor)(void* self);
} WeftPolling;

typedef struct WeftTeamInfo {
  size_t struct_size;
  uint64_t id;
  int32_t rank;
  int32_t device;
  const uint64_t* peers;
  size_t peer_count;
} WeftTeamInfo;

typedef struct WeftCollective {
  size_t struct_size;
  uint64_t id;
  uint32_t kind;  // Broadcast, all-reduce, reduce, all-gather, reduce-scatter, all-to-all: 0-5.
  uint32_t reduction;  // Sum, mean, min, max, product: 0-4.
  int32_t element_type;
  int32_t root;
  const WeftTensorView* input;  // What these two describe is lent until done.
  const WeftTensorView* output;
} WeftCollective;

typedef struct WeftCollectives {
  size_t struct_size;
  void (*join)(void* self, const WeftTeamInfo* team, WeftCallback done, void* context);
  int32_t (*supports)(void* self, const WeftCollective* collective);
  void (*run)(void* self, uint64_t team, const WeftCollective* collective, WeftCallback done,
              void* context);
  void (*cancel)(void* self, uint64_t team, uint64_t id);
  void (*leave)(void* self, uint64_t team, WeftCallback done, void* context);
} WeftCollectives;

// One instance of a transport. It, `self` and the capabilities' tables are the plugin's, and valid
// until `destroy`. Each function takes `self` first.
typedef struct WeftTransport {
  size_t struct_size;
  void* self;

  // Required.
  // Called once each `disconnect` is done, and never from inside a call that the plugin made. When
  // it returns, no call to the environment is under way, and none to the host will begin.
  void (*destroy)(void* self);
  // Replies with the endpoint as data.
  void (*endpoint)(void* self, WeftCallback reply, void* context);
  void (*connect)(void* self, const WeftPeerInfo* peer, WeftCallback done, void* context);
  // Gives `done` the options as data.
  void (*transport_options_from_tensor)(void* self, uint64_t peer, uint64_t id,
                                        const WeftTensorView* source, WeftCallback done,
                                        void* context);
  void (*tensor_from_transport_options)(void* self, uint64_t peer, uint64_t id,
                                        const WeftTensorView* destination, const char* options,
                                        size_t options_size, WeftCallback done, void* context);
  void (*release)(void* self, uint64_t peer, uint64_t id, WeftCallback done, void* context);
  void (*disconnect)(void* self, uint64_t peer, WeftCallback done, void* context);

  // Optional. Without `moves`, the transport moves host memory only. A later host may ask about a
  // kind that is not listed here, to which the answer is 0.
  int32_t (*moves)(void* self, uint32_t memory_kind);
  void (*on_twin_message)(void* self, uint64_t peer, const char* message, size_t size);
  const WeftBootstrap* bootstrap;
  const WeftLink* link;
  const WeftAllocator* allocator;
  const WeftAdoption* adoption;
  const WeftPolling* polling;
  void (*on_arena_destroyed)(void* self, int32_t device, uint64_t arena);
  const WeftCollectives* collectives;
} WeftTransport;

// A kind of transport. It, `name` and `self` are the plugin's, and outlive every instance.
typedef struct WeftPlugin {
  size_t struct_size;
  uint32_t abi_version;  // WEFT_TRANSPORT_ABI_VERSION. Every version keeps it at this offset.
  int32_t priority;      // A pair uses the highest that connects.
  const char* name;      // Null-terminated: lower-case letters, digits and underscores.
  void* self;
  // Returns an instance and replies with success, or returns null and replies with the reason why
  // the transport is unavailable here. `environment` is lent until the instance is destroyed.
  const WeftTransport* (*create)(void* self, const WeftEnvironment* environment, WeftCallback reply,
                                 void* context);
  uint64_t gpu_only;  // Non-zero: it moves only GPU memory, so a host with no GPU never creates it.
} WeftPlugin;

// The function that libweft_NAME.so exports. Plugins are never unloaded.
#define WEFT_TRANSPORT_ENTRY_SYMBOL "WeftGetTransportPlugin"
__attribute__((visibility("default"))) const WeftPlugin* WeftGetTransportPlugin(void);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // CORE_TRANSPORT_SDK_ABI_H_
