// The little that the runtime needs of the interpreter: to let its other threads run, and to notice Ctrl-C.
#pragma once

namespace npu {

// Gives up the GIL for a scope. It does nothing in a thread that does not hold it through a launch.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();

  // Says that this thread never calls Python.
  static void forever();

 private:
  bool released_;
};

// Whether Python raised an exception for a signal. Call it inside a `WithoutGil`.
bool python_was_interrupted();

}  // namespace npu
