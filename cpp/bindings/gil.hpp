// Gives up the GIL and takes it back, also in a daemon thread that outlives the interpreter.
#pragma once

#include <pybind11/pybind11.h>

namespace eigencoder::bindings {

class WithoutGil {
 public:
  WithoutGil() { release(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { acquire(); }

  // Throws what a signal's handler raises. Only for a thread that is inside such a scope.
  static void check_signals() {
    struct WithGil {
      WithGil() { acquire(); }
      ~WithGil() { release(); }
    } const held;
    if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
  }

 private:
  static void release() { state_ = PyEval_SaveThread(); }
  static void acquire() { PyEval_RestoreThread(state_); }

  // Only ever handed back to Python, which frees it when it finalizes.
  static inline thread_local PyThreadState* state_ = nullptr;
};

}  // namespace eigencoder::bindings
