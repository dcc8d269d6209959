// A device's random generator: a CPU generator of its own, which CPU kernels draw from.
#pragma once

#include <ATen/CPUGeneratorImpl.h>

#include "state.h"

namespace npu_device {

struct Generator final : c10::GeneratorImpl {
  Generator(c10::DeviceIndex device, at::Generator host)
      : GeneratorImpl({kNpu, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), host(std::move(host)) {}

  void set_current_seed(uint64_t seed) override { locked()->set_current_seed(seed); }
  uint64_t current_seed() const override { return host.current_seed(); }
  uint64_t seed() override { return locked()->seed(); }
  void set_offset(uint64_t offset) override { TORCH_CHECK(offset == 0, kNoOffset); }
  uint64_t get_offset() const override { return 0; }  // Pickling reads it; the state holds the position.
  void set_state(const c10::TensorImpl& state) override { locked()->set_state(state); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return locked()->get_state(); }
  Generator* clone_impl() const override { return new Generator(device_.index(), host.clone()); }

  at::Generator host;

 private:
  static constexpr auto kNoOffset = "the simulated npu generator has no Philox offset; use get_state and set_state";

  // Kernels lock the CPU generator, not this one.
  struct Locked {
    c10::GeneratorImpl* impl;
    std::lock_guard<std::mutex> lock{impl->mutex_};
    c10::GeneratorImpl* operator->() const { return impl; }
  };
  Locked locked() const { return {host.unsafeGetGeneratorImpl()}; }
};

inline at::Generator new_generator(c10::DeviceIndex device) {
  return at::make_generator<Generator>(resolve(device), at::detail::createCPUGenerator());
}

inline const at::Generator& default_generator(c10::DeviceIndex device) {
  static const at::Generator* generators = [] {
    auto* all = new at::Generator[kMaxDevices];
    for (c10::DeviceIndex index = 0; index < device_count; ++index) (all[index] = new_generator(index)).seed();
    return all;
  }();
  return generators[resolve(device)];
}

}  // namespace npu_device
