// What torch asks of an accelerator outside operators: generators, pinned memory and storage.
#pragma once

#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "allocators.h"
#include "generator.h"

namespace npu_device {

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }

  c10::DeviceIndex deviceCount() const override { return device_count; }
  c10::DeviceIndex getCurrentDevice() const override { return current_device; }
  void setCurrentDevice(c10::DeviceIndex device) const override { current_device = resolve(device); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex device) const override {
    return std::exchange(current_device, resolve(device));
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex device) const override { return exchangeDevice(device); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override { return default_generator(device); }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    refuse_in_capture("Cannot construct a new NPUGeneratorImpl");
    return new_generator(device);
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return PinnedAllocator::get(); }
  bool isPinnedPtr(const void* data) const override { return Pool::get().is_in_arena(kPinned, data); }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    const c10::Device device(kNpu, resolve(storage.device().index()));
    wait_for_queued_work();
    check_finished(storage.data(), storage.nbytes());
    const c10::Storage before = is_recording(device.index()) ? hold(storage) : c10::Storage();
    c10::DataPtr data = take_poisoned(device.index(), bytes, device);
    if (data && storage.data() && !before) {
      std::memcpy(data.get(), storage.data(), std::min(bytes, storage.nbytes()));
      Pool::get().note_write(data.get());
    }
    storage.set_data_ptr_noswap(std::move(data));
    storage.set_nbytes(bytes);
    if (before && before.data() && !before.is_alias_of(storage)) record_block_copy(storage, before);
  }
};

}  // namespace npu_device
