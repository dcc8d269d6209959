// A device's random generator: a CPU generator of its own, which CPU kernels draw from.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>
#include <deque>

#include "recording.h"

namespace npu_device {

// The words are torch_npu's (NPUGraphsUtils.h).
inline void refuse_in_capture(const char* attempt) { TORCH_CHECK(!is_capturing(), attempt, " during NPU graph capture."); }

// On a stream that records, a generator's state is not known until the tasks run. So `get_state` records a task that saves
// it here, and returns the present state with the number of the place after it. `set_state` records the way back. That is
// how activation checkpointing draws the same numbers twice in each replay.
struct SavedStates {
  static inline std::mutex mutex;
  static inline auto& all = *new std::deque<at::Tensor>;

  static std::pair<at::Tensor*, at::Tensor> add(const at::Tensor& state) {
    std::lock_guard lock(mutex);
    const size_t place = all.size();
    const at::Tensor marked = at::detail::empty_cpu({state.numel() + int64_t(sizeof place)}, at::kByte);
    std::memcpy(marked.mutable_data_ptr(), state.const_data_ptr(), state.numel());
    std::memcpy(marked.mutable_data_ptr<uint8_t>() + state.numel(), &place, sizeof place);
    return {&all.emplace_back(state), marked};
  }

  // Null for an ordinary state, which has `state_bytes`.
  static const at::Tensor* find(const c10::TensorImpl& state, int64_t state_bytes) {
    size_t place;
    if (!state.is_cpu() || !state.is_contiguous() || state.numel() != state_bytes + int64_t(sizeof place)) return nullptr;
    std::memcpy(&place, static_cast<const char*>(state.data()) + state_bytes, sizeof place);
    std::lock_guard lock(mutex);
    return place < all.size() ? &all[place] : nullptr;
  }
};

struct Generator final : c10::GeneratorImpl {
  Generator(c10::DeviceIndex device, at::Generator host)
      : GeneratorImpl({kNpu, device}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), host(std::move(host)) {}

  void set_current_seed(uint64_t seed) override {
    if (is_capturing()) return require_same_seed(seed);
    if (!is_recording(current_device)) return locked()->set_current_seed(seed);
    record_task("manual_seed", current_device, [host = host, seed]() mutable { host.set_current_seed(seed); });
  }
  uint64_t current_seed() const override { return host.current_seed(); }
  uint64_t seed() override {
    refuse_in_capture("Cannot call NPUGeneratorImpl::seed");
    return locked()->seed();
  }
  void set_offset(uint64_t offset) override { TORCH_CHECK(offset == 0, kNoOffset); }
  uint64_t get_offset() const override { return 0; }  // Pickling reads it; the state holds the position.
  void set_state(const c10::TensorImpl& state) override {
    const at::Tensor* saved = SavedStates::find(state, locked()->get_state()->numel());
    if (!is_recording(current_device)) return locked()->set_state(saved ? *saved->unsafeGetTensorImpl() : state);
    at::Generator given = at::detail::createCPUGenerator();
    given.unsafeGetGeneratorImpl()->set_state(saved ? *saved->unsafeGetTensorImpl() : state);
    if (is_capturing()) require_same_seed(given.current_seed());
    record_task("set_rng_state", current_device, [host = host, saved, given]() mutable { host.set_state(saved ? *saved : given.get_state()); });
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::Tensor state(locked()->get_state());
    if (!is_recording(current_device)) return state.getIntrusivePtr();
    const auto [saved, marked] = SavedStates::add(state);
    record_task("get_rng_state", current_device, [host = host, saved = saved] { *saved = host.get_state(); });
    return marked.getIntrusivePtr();
  }
  Generator* clone_impl() const override {
    refuse_in_capture("Cannot call NPUGeneratorImpl::clone_impl");
    return new Generator(device_.index(), host.clone());
  }

  at::Generator host;

 private:
  static constexpr auto kNoOffset = "the simulated npu generator has no Philox offset; use get_state and set_state";

  void require_same_seed(uint64_t seed) const {
    TORCH_CHECK(seed == current_seed(), "NPUGeneratorImpl::set_current_seed can be called during stream capture only if new "
                "seed is the same as the original seed. Seed the generator before the capture, or before a replay.");
  }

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
