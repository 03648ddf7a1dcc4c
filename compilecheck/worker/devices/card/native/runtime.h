// What torch's own C++ asks of CUDA: devices, streams, events and libraries. All work is done when it is issued.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>

#include "random.h"

namespace card {

struct Guard final : c10::impl::DeviceGuardImplInterface {
  using Device = c10::Device;
  using Stream = c10::Stream;
  using Time = std::chrono::steady_clock::time_point;
  static inline thread_local c10::StreamId streams[kMostCards] = {};
  static inline std::atomic<c10::StreamId> last_stream = 0;

  static c10::DeviceIndex index_of(Device device) {
    TORCH_CHECK(device.index() < kMostCards, "a simulated machine has at most ", int(kMostCards), " CUDA devices");
    return resolved(device).index();
  }

  c10::DeviceType type() const override { return c10::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return kMostCards; }
  Device getDevice() const override { return resolved(c10::kCUDA); }
  void setDevice(Device device) const override { current_index = index_of(device); }
  void uncheckedSetDevice(Device device) const noexcept override { current_index = resolved(device).index(); }
  void synchronizeDevice(c10::DeviceIndex) const override {}

  Device exchangeDevice(Device device) const override {
    Device old = getDevice();
    setDevice(device);
    return old;
  }

  static Stream stream(Device device, c10::StreamId id) { return Stream(Stream::UNSAFE, resolved(device), id); }
  Stream getStream(Device device) const override { return stream(device, streams[index_of(device)]); }
  Stream getDefaultStream(Device device) const override { return stream(device, 0); }
  Stream getNewStream(Device device, int) const override { return stream(device, ++last_stream); }
  Stream getStreamFromGlobalPool(Device device, bool) const override { return getNewStream(device, 0); }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}

  Stream exchangeStream(Stream stream) const override {
    Stream old = getStream(stream.device());
    streams[index_of(stream.device())] = stream.id();
    return old;
  }

  void record(void** event, const Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (!*event) *event = new Time;
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Time*>(event); }
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}

  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return std::chrono::duration<double, std::milli>(*static_cast<Time*>(end) - *static_cast<Time*>(start)).count();
  }
};

inline c10::DeviceIndex card_count = 1;
inline long cudnn_version_of_build = 0;
inline bool gives_default_generators = false;  // Python has no other way to get hold of them

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return card_count; }
  int getNumGPUs() const override { return card_count; }
  c10::DeviceIndex current_device() const override { return current_index; }
  c10::DeviceIndex getCurrentDevice() const override { return current_index; }
  c10::Device getDeviceFromPtr(void*) const override { return resolved(c10::kCUDA); }
  void deviceSynchronize(c10::DeviceIndex) const override {}
  std::string showConfig() const override { return "  - A simulated CUDA device\n"; }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override { return default_generator(index); }

  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return gives_default_generators ? default_generator(index) : at::make_generator<Generator>(index);
  }

  c10::Allocator* getCUDADeviceAllocator() const override { return &Memory::get(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedMemory::get(); }
  bool isPinnedPtr(const void* data) const override { return PinnedMemory::get().holds(data); }

  // With cuDNN, torch traces convolutions and batch norms with the layouts that a card gives them.
  bool hasCuDNN() const override { return true; }
  bool compiledWithCuDNN() const override { return true; }
  bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
  bool supportsDepthwiseConvolutionWithCuDNN() const override { return true; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
  long versionCuDNN() const override { return cudnn_version_of_build; }
  long versionRuntimeCuDNN() const { return cudnn_version_of_build; }  // not in every release
  double batchnormMinEpsilonCuDNN() const override { return 0; }
  bool hasCuSOLVER() const override { return true; }
  bool hasCuBLASLt() const override { return true; }
};

}  // namespace card
