// The card's memory and pinned memory. Both are main memory, of which we note each block.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

namespace card {

inline thread_local c10::DeviceIndex current_index = 0;

inline c10::Device resolved(c10::Device device) {
  return device.has_index() ? device : c10::Device(c10::kCUDA, current_index);
}

template <c10::DeviceType type>
struct Pool final : c10::Allocator {
  std::mutex mutex;
  std::map<const char*, size_t> blocks;
  int64_t used = 0, peak = 0;

  static Pool& get() {
    static Pool* pool = [] {  // never destroyed: tensors may outlive static objects
      auto unlock = [] { get().mutex.unlock(); };
      pthread_atfork([] { get().mutex.lock(); }, unlock, unlock);
      return new Pool;
    }();
    return *pool;
  }

  static void release(void* data) {
    if (!data) return;
    Pool& pool = get();
    std::lock_guard lock(pool.mutex);
    auto block = pool.blocks.find(static_cast<char*>(data));
    pool.used -= block->second;
    pool.blocks.erase(block);
    c10::free_cpu(data);
  }

  c10::DataPtr own(void* data, size_t bytes, c10::Device device) {
    if (data) {
      std::lock_guard lock(mutex);
      blocks[static_cast<char*>(data)] = bytes;
      peak = std::max(peak, used += bytes);
    }
    return {data, data, &release, device};
  }

  // Takes over what a CPU kernel has allocated.
  c10::DataPtr adopt(c10::DataPtr& given, size_t bytes, c10::Device device) {
    if (given.get_deleter() == c10::GetDefaultCPUAllocator()->raw_deleter()) {
      return own(given.release_context(), bytes, device);
    }
    if (!given) return own(nullptr, 0, device);
    return own(std::memcpy(c10::alloc_cpu(bytes), given.get(), bytes), bytes, device);
  }

  bool holds(const void* data) {
    std::lock_guard lock(mutex);
    auto after = blocks.upper_bound(static_cast<const char*>(data));
    return after != blocks.begin() && data < std::prev(after)->first + std::prev(after)->second;
  }

  c10::DataPtr allocate(size_t bytes) override {
    return own(c10::alloc_cpu(bytes), bytes, type == c10::kCUDA ? resolved(type) : c10::Device(type));
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override { std::memcpy(target, source, bytes); }
};

using Memory = Pool<c10::kCUDA>;
using PinnedMemory = Pool<c10::kCPU>;

inline void resize(c10::StorageImpl& storage, size_t bytes) {
  c10::DataPtr fresh = Memory::get().own(c10::alloc_cpu(bytes), bytes, storage.device());
  if (size_t kept = std::min(bytes, storage.nbytes())) std::memcpy(fresh.get(), storage.data(), kept);
  storage.set_data_ptr_noswap(std::move(fresh));
  storage.set_nbytes(bytes);
}

}  // namespace card
