// Device memory that forked processes share, for `share_memory_()`.
#pragma once

#include "host_view.h"

namespace npu_device {

// Moves a tensor's storage there. As on the CPU, it cannot be resized afterwards: that would end the sharing.
inline void share(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  wait_for_queued_work();
  if (!storage.data() || Pool::get().is_shared(storage.data())) return;
  before_host_access("share_memory_()", storage.device().index());
  check_finished(storage.data(), storage.nbytes());
  void* data = Pool::get().take_shared(storage.device().index(), storage.nbytes());
  forget_failures(data, storage.nbytes());
  std::memcpy(data, storage.data(), storage.nbytes());
  note_copy(data, storage.data());
  storage.set_data_ptr({data, data, &free_block, storage.device()});
  storage.unsafeGetStorageImpl()->set_resizable(false);
}

inline bool is_shared(const at::Tensor& tensor) { return Pool::get().is_shared(tensor.storage().data()); }

}  // namespace npu_device
