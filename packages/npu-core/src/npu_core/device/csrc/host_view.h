// Shows device tensors to a CPU kernel, and turns what it leaves back into device tensors. No data
// moves, and tensors that share a storage on one side share one on the other.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstring>

#include "allocators.h"

namespace npu_device {

// A tensor with the dtype and the layout of another, on a given storage and backend.
inline at::Tensor retag(const at::Tensor& like, c10::Storage storage, c10::DispatchKey key) {
  constexpr c10::DispatchKeySet lazy({c10::DispatchKey::Conjugate, c10::DispatchKey::Negative,
                                      c10::DispatchKey::ZeroTensor});
  const auto keys = c10::DispatchKeySet(key) | (like.key_set() & lazy);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  return tensor;
}

class HostView {
 public:
  explicit HostView(c10::DeviceIndex device) : device_(device) { wait_for_queued_work(); }

  // The CPU twin of a device tensor. Other tensors pass unchanged.
  at::Tensor to_host(const at::Tensor& tensor, bool written = false) {
    if (!tensor.defined() || !tensor.is_privateuseone()) return tensor;
    if (queue.has_failure && tensor.numel()) {
      check_finished(tensor.const_data_ptr(), at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()));
    }
    if (written) Pool::get().note_write(tensor.storage().mutable_data());
    for (Twins& twins : tensors_)
      if (twins.device.is_same(tensor)) {
        twins.written |= written;
        return twins.host;
      }
    tensors_.push_back({tensor, retag(tensor, host_storage(tensor.storage()), c10::DispatchKey::CPU), written});
    return tensors_.back().host;
  }

  // Repeats on the device tensors what the kernel did to the size of their twins.
  void write_back() {
    for (auto& [device, host] : storages_)
      if (host.data() != device.data()) {
        device.set_data_ptr_noswap(device_memory(host, true));
        device.set_nbytes(host.nbytes());
      }
    for (auto& [device, host, written] : tensors_) {
      if (!written) continue;
      auto* impl = device.unsafeGetTensorImpl();
      if (c10::Storage storage = device_storage(host); !storage.is_alias_of(device.storage()))
        impl->set_storage_keep_dtype(std::move(storage));
      if (host.sizes() != device.sizes() || host.strides() != device.strides() ||
          host.storage_offset() != device.storage_offset())
        impl->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
      if (host.is_conj() != device.is_conj()) impl->_set_conj(host.is_conj());
      if (host.is_neg() != device.is_neg()) impl->_set_neg(host.is_neg());
    }
  }

  // A kernel's result as a device tensor.
  at::Tensor to_device(const at::Tensor& result) {
    if (!result.defined() || !result.is_cpu()) return result;
    for (const Twins& twins : tensors_)
      if (twins.host.is_same(result)) return twins.device;
    TORCH_CHECK_NOT_IMPLEMENTED(result.layout() == c10::kStrided && !result.is_quantized() && !result.is_nested(),
                                "the simulated npu holds dense tensors only, not sparse, quantized or nested ones");
    return retag(result, device_storage(result), c10::DispatchKey::PrivateUse1);
  }

 private:
  struct Twins {
    at::Tensor device, host;
    bool written;
  };

  static c10::Storage make_storage(size_t bytes, c10::DataPtr data, c10::Allocator* allocator, bool resizable) {
    return c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(data), allocator, resizable);
  }

  c10::Storage host_storage(const c10::Storage& storage) {
    for (const auto& [device, host] : storages_)
      if (device.is_alias_of(storage)) return host;
    // The twin keeps the device storage alive: a kernel that is written in Python may hold on to it.
    void* data = storage.mutable_data();
    auto release = [](void* owner) { c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(owner)); };
    c10::DataPtr borrowed(data, c10::Storage(storage).unsafeReleaseStorageImpl(), release, c10::kCPU);
    storages_.emplace_back(storage,
                           make_storage(storage.nbytes(), std::move(borrowed), HostRouter::get(), storage.resizable()));
    return storages_.back().second;
  }

  c10::Storage device_storage(const at::Tensor& result) {
    const c10::Storage& storage = result.storage();
    for (const auto& [device, host] : storages_)
      if (host.is_alias_of(storage)) return device;
    const bool unshared = result.use_count() == 1 && storage.use_count() == 1;
    storages_.emplace_back(
        make_storage(storage.nbytes(), device_memory(storage, unshared), DeviceAllocator::get(), true), storage);
    return storages_.back().first;
  }

  // Takes the memory of a CPU storage over. It is copied when someone else may still use it, or
  // when it did not come from the pool.
  c10::DataPtr device_memory(const c10::Storage& storage, bool unshared) const {
    const c10::Device device(kNpu, device_);
    if (!storage.data()) return {nullptr, device};
    if (unshared && Pool::get().adopt(device_, storage.mutable_data())) {
      c10::DataPtr data = storage.set_data_ptr({nullptr, c10::kCPU});
      data.unsafe_set_device(device);
      return data;
    }
    c10::DataPtr copy = take_block(device_, storage.nbytes(), true, device);
    wait_for_queued_work();  // Another thread's kernel may have been the block's last user.
    if (copy) std::memcpy(copy.get(), storage.data(), storage.nbytes());
    return copy;
  }

  const c10::DeviceIndex device_;
  c10::SmallVector<Twins, 4> tensors_;
  c10::SmallVector<std::pair<c10::Storage, c10::Storage>, 4> storages_;  // On the device, on the host.
};

}  // namespace npu_device
