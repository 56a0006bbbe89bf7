#ifndef PLUGINS_GDR_LOOP_H_
#define PLUGINS_GDR_LOOP_H_

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/transport/sdk/callback.h"
#include "core/transport/sdk/status.h"

namespace weft::plugin::gdr {

// Runs a transport's tasks and its polling one at a time, in order and with no lock held. So its
// state needs no lock, and a callback may call it again: that only adds a task.
//
// The loop's thread polls while there is traffic, and sleeps on descriptors when there is none.
// While it sleeps, a caller runs its own task, which spares a wake-up.
class Loop {
 public:
  class Driver {
   public:
    virtual ~Driver() = default;
    // Handles some completions, and returns whether there were any.
    virtual bool Poll() = 0;
    // Asks that the next completion make a descriptor readable.
    virtual void Arm() = 0;
    // Handles what the descriptors hold, without waiting.
    virtual void ReadDescriptors() = 0;
    virtual void Tick() = 0;
  };

  ~Loop();

  Status Start(Driver& driver, const std::vector<int>& descriptors, bool keep_polling);
  // Returns once nothing runs. Not for the loop's own tasks.
  void Stop();

  // Thread-safe.
  void Run(Callback<> task);

  // Has Tick called once, after `delay`, unless one is due already. Only for the loop's own tasks.
  void RequestTick(std::chrono::milliseconds delay);

 private:
  void Serve();
  bool RunTasks();
  void Sleep();
  void ReadDescriptors();

  Driver* driver_ = nullptr;
  bool keep_polling_ = false;
  int wake_ = -1;
  int timer_ = -1;
  std::vector<int> descriptors_;
  bool tick_requested_ = false;
  std::thread thread_;

  std::mutex mutex_;
  std::condition_variable caller_left_;
  std::vector<Callback<>> tasks_;
  bool asleep_ = false;
  bool caller_inside_ = false;
  bool stopping_ = false;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_LOOP_H_
