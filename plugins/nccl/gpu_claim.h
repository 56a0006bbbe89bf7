#ifndef PLUGINS_NCCL_GPU_CLAIM_H_
#define PLUGINS_NCCL_GPU_CLAIM_H_

#include <atomic>
#include <memory>

namespace weft::plugin::nccl {

// A team's place in the queue for a GPU, which serves one team of this process at a time.
//
// Two communicators on a GPU would need a common order, or their kernels could deadlock.
// Thread-safe.
class GpuClaim {
 public:
  // Null if the GPU has a claim whose team is not leaving.
  static std::unique_ptr<GpuClaim> Make(int device);
  ~GpuClaim() { Release(); }
  GpuClaim(const GpuClaim&) = delete;
  GpuClaim& operator=(const GpuClaim&) = delete;

  // Whether every earlier claim has been released.
  bool granted() const;

  // From now on, another team may queue behind this one.
  void MarkLeaving() { leaving_ = true; }
  bool leaving() const { return leaving_; }

  void Release();

 private:
  explicit GpuClaim(int device) : device_(device) {}

  const int device_;
  std::atomic<bool> leaving_ = false;
};

}  // namespace weft::plugin::nccl

#endif  // PLUGINS_NCCL_GPU_CLAIM_H_
