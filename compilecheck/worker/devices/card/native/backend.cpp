// A CUDA backend for torch that needs no card and no driver. backend.py builds and calls it.
#define AT_PER_OPERATOR_HEADERS  // or torch's headers declare every operator
#include <ATen/core/dispatch/Dispatcher.h>

#include "crossing.h"
#include "properties.h"
#include "runtime.h"

namespace card {

// Two keys that torch leaves unused, under which Python registers its own kernels.
constexpr auto kStandIn = c10::DispatchKey::TESTING_ONLY_GenericWrapper;
constexpr auto kRecorder = c10::DispatchKey::TESTING_ONLY_GenericMode;

std::atomic<int64_t> operator_calls = 0;
std::atomic<bool> is_recording = false;
thread_local std::string refusal;  // why the CPU could not run the latest operator

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack, bool needs_one_device) {
  // All that stands above a backend has already seen this call.
  c10::impl::ExcludeDispatchKeyGuard below(c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset | c10::python_ks);
  Crossing crossing;
  size_t count = op.schema().arguments().size();
  torch::jit::Stack own;
  for (const c10::IValue& each : torch::jit::last(*stack, count)) own.push_back(crossing.to_cpu(each));
  TORCH_CHECK(!(needs_one_device && crossing.has_cpu_tensor),
              "Expected all tensors to be on the same device, but found at least two devices, ", crossing.device(),
              " and cpu!");
  std::optional<Drawing> drawing;
  if (crossing.generator || op.hasTag(at::Tag::nondeterministic_seeded)) {
    drawing.emplace(crossing.generator.value_or(default_generator(crossing.device().index())));
  }
  op.callBoxed(own);
  crossing.write_back(op.schema().is_mutable());
  for (c10::IValue& each : own) each = crossing.to_card(each);
  torch::jit::drop(*stack, count);
  stack->insert(stack->end(), own.begin(), own.end());
}

// The operators that have a stand-in of their own treat floats of less than 32 bits otherwise on the CPU.
bool prefers_stand_in(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  if (!op.hasKernelForDispatchKey(kStandIn)) return false;
  const auto& described = op.schema().arguments();
  const c10::IValue& first = torch::jit::last(stack, described.size())[0];
  if (!first.isTensor()) return false;
  bool names_type = described.back().name() == "input_dtype";  // as the gradient of a softmax does
  c10::ScalarType type = names_type ? stack.back().toScalarType() : first.toTensor().scalar_type();
  return c10::isReducedFloatingType(type) || type == c10::kComplexHalf;
}

template <bool needs_one_device>
void kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  operator_calls++;
  if (is_recording) return op.callBoxedForDispatchKey(kRecorder, *stack);
  try {
    if (!prefers_stand_in(op, *stack)) return run_on_cpu(op, stack, needs_one_device);
  } catch (const c10::NotImplementedError& error) {
    refusal = error.what_without_backtrace();
  }
  op.callBoxedForDispatchKey(kStandIn, *stack);
}

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace card

#pragma GCC visibility push(default)
extern "C" {

void card_start(int major, int minor, long cudnn_version) {
  using namespace card;
  show_properties(major, minor);
  cudnn_version_of_build = cudnn_version;
  c10::impl::device_guard_impl_registry[size_t(c10::kCUDA)] = new Guard;
  c10::SetAllocator(c10::kCUDA, &Memory::get(), UINT8_MAX);
  // torch has made its hooks by now, and offers no way to replace them. They have no state, so ours fit their place.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
}

void card_take_over(const char* name, const char* overload, const char* key, bool needs_one_device) {
  card::Silence silence;  // or torch warns that a kernel is overridden
  c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  auto kernel = needs_one_device ? c10::KernelFunction::makeFromBoxedFunction<&card::kernel<true>>()
                                 : c10::KernelFunction::makeFromBoxedFunction<&card::kernel<false>>();
  new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerImpl(
      {name, overload}, c10::parseDispatchKey(key), kernel, std::nullopt, nullptr, "the simulated GPU"));
}

bool card_resize(c10::StorageImpl* storage, size_t bytes) try {
  card::resize(*storage, bytes);
  return true;
} catch (const c10::Error&) {
  return false;
}

void card_set_count(int count) { card::card_count = count; }
void card_set_recording(bool is_on) { card::is_recording = is_on; }
void card_give_default_generators(bool is_on) { card::gives_default_generators = is_on; }
const char* card_refusal() { return card::refusal.c_str(); }
int64_t card_operator_calls() { return card::operator_calls; }
int64_t card_memory_used() { return card::Memory::get().used; }
int64_t card_memory_peak() { return card::Memory::get().peak; }
void card_reset_peak() { card::Memory::get().peak = card::Memory::get().used; }
}
#pragma GCC visibility pop
