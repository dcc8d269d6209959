// Reads and extends torch's table of kernels.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace npu_device {

// Never destroyed: that would take its kernels away.
inline torch::Library* library(const char* space, c10::DispatchKey key) {
  return new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

inline bool has_kernel(const c10::OperatorName& name, c10::DispatchKey key) {
  const auto op = c10::Dispatcher::singleton().findSchema(name);
  return op && op->hasKernelForDispatchKey(key);
}

inline std::vector<c10::OperatorName> aten_operators_with(c10::DispatchKey key) {
  auto names = c10::Dispatcher::singleton().getAllOpNames();
  std::erase_if(names, [&](const auto& name) { return name.getNamespace() != "aten" || !has_kernel(name, key); });
  return names;
}

}  // namespace npu_device
