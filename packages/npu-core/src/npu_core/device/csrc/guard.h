// Devices, streams and events behind torch's device guard.
#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>

#include "observing.h"

namespace npu_device {

struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Clock = std::chrono::steady_clock;  // An event is the time at which it was recorded.

  static c10::Stream stream(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, {kNpu, resolve(device.index())}, id);
  }

  c10::DeviceType type() const override { return kNpu; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count; }
  c10::Device getDevice() const override { return {kNpu, current_device}; }
  void setDevice(c10::Device device) const override { current_device = resolve(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index() && device.index() < device_count) current_device = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kNpu, std::exchange(current_device, resolve(device.index()))};
  }
  void synchronizeDevice(c10::DeviceIndex device) const override {
    apply_recording_rule("synchronize_device", {resolve(device)});
    note_host_wait("synchronize_device", {resolve(device)});
    wait_for_queued_work(true);
  }

  c10::Stream getStream(c10::Device device) const override {
    return stream(device, current_stream[resolve(device.index())]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream(device, 0); }
  c10::Stream getNewStream(c10::Device device, int) const override {
    static std::atomic<c10::StreamId> last = 0;
    offer_observing();
    return stream(device, ++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return getNewStream(device, 0); }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(next.device(), std::exchange(current_stream[resolve(next.device_index())], next.id()));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    apply_recording_rule("synchronize_stream", {stream.device_index(), stream.id()});
    note_host_wait("synchronize_stream", {stream.device_index(), stream.id()});
    wait_for_queued_work(true);
  }
  bool queryStream(const c10::Stream& stream) const override {
    if (!apply_recording_rule("query_stream", {stream.device_index(), stream.id()})) return false;
    synchronizeStream(stream);
    return true;
  }

  // Recording waits for the queue, so an event is complete from then on. A chip's is not, so the observer sees no wait.
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    wait_for_queued_work(true);
    if (!*event) *event = new Clock::time_point;
    apply_recording_rule("record_event", {int64_t(*event), stream.device_index(), stream.id()});
    note_order("record_event", {int64_t(*event), stream.device_index(), stream.id()});
    *static_cast<Clock::time_point*>(*event) = Clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Clock::time_point*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    apply_recording_rule("wait_event", {int64_t(event), stream.device_index(), stream.id()});
    note_order("wait_event", {int64_t(event), stream.device_index(), stream.id()});
  }
  // A script that is told "done" may count on it.
  bool queryEvent(void* event) const override {
    if (!apply_recording_rule("query_event", {int64_t(event)})) return false;
    synchronizeEvent(event);
    return true;
  }
  void synchronizeEvent(void* event) const override {
    apply_recording_rule("synchronize_event", {int64_t(event)});
    note_host_wait("synchronize_event", {int64_t(event)});
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    const auto span = *static_cast<Clock::time_point*>(end) - *static_cast<Clock::time_point*>(start);
    return std::chrono::duration<double, std::milli>(span).count();
  }
};

}  // namespace npu_device
