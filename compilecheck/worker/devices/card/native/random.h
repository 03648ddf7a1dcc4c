// The card's generators. As on CUDA, a state is a seed and an offset, which each random operator moves on.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include "memory.h"

namespace card {

struct Generator final : c10::GeneratorImpl {
  struct State {
    uint64_t seed = c10::default_rng_seed_val, offset = 0;
  };
  std::shared_ptr<State> state = std::make_shared<State>();

  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl(c10::Device(c10::kCUDA, index), c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  void set_current_seed(uint64_t seed) override { *state = {seed, 0}; }
  uint64_t current_seed() const override { return state->seed; }
  void set_offset(uint64_t offset) override { state->offset = offset; }
  uint64_t get_offset() const override { return state->offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return current_seed();
  }

  void set_state(const c10::TensorImpl& given) override {
    at::detail::check_rng_state(given);
    TORCH_CHECK(given.numel() == sizeof(State) || given.numel() == sizeof(uint64_t), "RNG state is wrong size");
    state->offset = 0;
    std::memcpy(static_cast<void*>(state.get()), given.data(), given.numel());
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::TensorBase bytes = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(bytes.data_ptr(), state.get(), sizeof(State));
    return bytes.getIntrusivePtr();
  }

  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    state = dynamic_cast<Generator&>(*other).state;
  }

  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    auto twin = c10::make_intrusive<Generator>(device().index());
    twin->state = state;
    return twin;
  }

  Generator* clone_impl() const override {
    auto* copy = new Generator(device().index());
    *copy->state = *state;
    return copy;
  }
};

constexpr c10::DeviceIndex kMostCards = 8;

inline const at::Generator& default_generator(c10::DeviceIndex index) {
  static auto* generators = [] {
    auto* all = new std::vector<at::Generator>;
    for (c10::DeviceIndex each = 0; each < kMostCards; each++) all->push_back(at::make_generator<Generator>(each));
    return all;
  }();
  return generators->at(index < 0 ? current_index : index);
}

// While it lives, CPU kernels draw the numbers that belong to the state of one of the card's generators.
class Drawing {
 public:
  explicit Drawing(const at::Generator& generator) : state_(generator.get<Generator>()->state) {
    cpu_->set_current_seed(mixed(mixed(state_->seed) + state_->offset));
  }

  ~Drawing() {
    if (cpu_->engine().data().next_ != 0) state_->offset += 4;
    cpu_->set_engine(engine_);
    cpu_->set_next_float_normal_sample(next_float_);
    cpu_->set_next_double_normal_sample(next_double_);
  }

 private:
  static uint64_t mixed(uint64_t value) {  // the CPU's engine reads only the lower half of its seed
    value = (value + 1) * 0x9E3779B97F4A7C15;
    return value ^ (value >> 32);
  }

  std::shared_ptr<Generator::State> state_;
  at::CPUGeneratorImpl* cpu_ = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
  at::mt19937 engine_ = cpu_->engine();
  std::optional<float> next_float_ = cpu_->next_float_normal_sample();
  std::optional<double> next_double_ = cpu_->next_double_normal_sample();
};

}  // namespace card
