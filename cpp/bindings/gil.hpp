// Gives up the GIL and takes it back, also in a daemon thread that outlives the interpreter.
#pragma once

#include <pthread.h>
#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace eigencoder::bindings {

[[noreturn]] inline void sleep_forever(void* /*unused*/) {
  for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
}

// Makes a call to Python's C API that may wait for the GIL. Once the interpreter is finalizing,
// Python before 3.14 answers with pthread_exit. That would destroy Python objects without the GIL,
// and free a stack that the pool's threads still read. So the thread sleeps here instead, until the
// process ends. Inlined into a destructor, the handler could give way to std::terminate.
template <class Call>
[[gnu::noinline]] void call_or_sleep(const Call& call) {
  pthread_cleanup_push(sleep_forever, nullptr);
  call();
  pthread_cleanup_pop(0);
}

// Calls a Python function without arguments. Any Python code may hand the GIL over.
inline pybind11::object call_python(pybind11::handle function) {
  PyObject* result = nullptr;
  call_or_sleep([&] { result = PyObject_CallNoArgs(function.ptr()); });
  if (result == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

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
    int status = 0;
    call_or_sleep([&] { status = PyErr_CheckSignals(); });
    if (status != 0) throw pybind11::error_already_set();
  }

 private:
  static void release() { state_ = PyEval_SaveThread(); }
  static void acquire() {
    call_or_sleep([] { PyEval_RestoreThread(state_); });
  }

  // Only ever handed back to Python, which frees it when it finalizes.
  static inline thread_local PyThreadState* state_ = nullptr;
};

}  // namespace eigencoder::bindings
