#ifndef CORE_SESSION_WORKER_H_
#define CORE_SESSION_WORKER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/parallel_for.h"
#include "core/executor/kernel_registry.h"
#include "core/session/credentials.h"

namespace weft {

struct WorkerOptions {
  // "HOST:PORT", where port 0 picks one.
  std::string listen = "127.0.0.1:0";
  // Allows an address beyond loopback with no credentials. Whoever can reach it may then run models
  // on the worker.
  bool insecure = false;
  // The worker opens files only under this folder. Other weights stream from the client.
  std::string model_root;
  // Bytes of weights and tensors, for all clients together. 0: no limit.
  uint64_t memory_limit = 0;
  // Compute threads. 0: one for each usable core.
  int threads = 0;
  // Transports' settings, as "shm.ring_bytes".
  std::map<std::string, std::string> settings;
  // Null: the built-in ones.
  std::shared_ptr<const KernelRegistry> kernels;
  // Runs kernels' loops in place of the worker's own threads; see OpenMpTeam. One thread then runs
  // all the steps, because each thread that enters OpenMP gets a team of its own.
  std::shared_ptr<ThreadTeam> team;
  // The worker's GPU: "cuda" or "cuda:N". Empty or "cpu": none. The memory limit holds for the GPU
  // and for the host, each on its own.
  std::string device;
  // What clients and other workers must show, and what this one shows them.
  Credentials credentials;
};

// Runs stages of models for any number of clients, on background threads, until it is destroyed.
class Worker {
 public:
  static absl::StatusOr<std::unique_ptr<Worker>> Start(WorkerOptions options);

  // Fails the steps in flight, and waits for the kernels that are running.
  virtual ~Worker() = default;

  virtual const std::string& address() const = 0;

  // Lets the worker open files under one more folder. Thread-safe.
  virtual absl::Status AllowModelRoot(const std::string& folder) = 0;
};

}  // namespace weft

#endif  // CORE_SESSION_WORKER_H_
