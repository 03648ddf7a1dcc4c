// One call of a CPU kernel on the card's tensors. The kernel gets CPU tensors that share their memory.
#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/ivalue.h>

#include "random.h"

namespace card {

class Crossing {
 public:
  bool has_cpu_tensor = false;  // other than a scalar
  std::optional<at::Generator> generator;

  c10::Device device() const { return resolved(device_.value_or(c10::kCUDA)); }

  c10::IValue to_cpu(const c10::IValue& value) {
    if (value.isTensor()) return to_cpu(value.toTensor());
    if (value.isStorage() && value.toStorage().device().is_cuda()) return to_cpu(value.toStorage());
    if (value.isDevice() && value.toDevice().is_cuda()) {
      device_ = value.toDevice();
      return c10::Device(c10::kCPU);
    }
    if (value.isGenerator()) {
      generator = value.toGenerator();
      TORCH_CHECK(generator->device().is_cuda(), "Expected a 'cuda' device type for generator but found 'cpu'");
      return {};
    }
    return in_list(value, &Crossing::to_cpu);
  }

  c10::IValue to_card(const c10::IValue& value) {
    if (!value.isTensor()) return in_list(value, &Crossing::to_card);
    const at::Tensor& tensor = value.toTensor();
    for (auto& [own, alias] : tensors_) {
      if (alias.is_same(tensor)) return own;
    }
    if (!tensor.defined() || !tensor.is_cpu()) return value;
    if (!tensor.has_storage()) return sparse_on(device(), tensor, &Crossing::to_card);
    for (auto& given : cpu_storages_) {
      if (given.is_alias_of(tensor.storage())) return value;
    }
    return on(to_card(tensor.storage()), tensor);
  }

  // A kernel may resize a tensor that it writes to, or give it other memory.
  void write_back(bool writes) {
    for (auto& [own, alias] : storages_) {
      if (alias.data() == own.data()) continue;
      own.set_data_ptr_noswap(Memory::get().adopt(alias.mutable_data_ptr(), alias.nbytes(), own.device()));
      own.set_nbytes(alias.nbytes());
    }
    for (auto& [own, alias] : tensors_) {
      c10::TensorImpl* target = own.unsafeGetTensorImpl();
      if (!own.has_storage()) {
        if (writes) target->shallow_copy_from(sparse_on(own.device(), alias, &Crossing::to_card).getIntrusivePtr());
        continue;
      }
      if (c10::Storage storage = to_card(alias.storage()); !storage.is_alias_of(own.storage())) {
        target->set_storage_keep_dtype(storage);
      }
      if (!own.is_nested() && (own.sizes() != alias.sizes() || own.strides() != alias.strides() ||
                               own.storage_offset() != alias.storage_offset())) {
        target->set_sizes_and_strides(alias.sizes(), alias.strides(), alias.storage_offset());
      }
    }
  }

 private:
  using Conversion = c10::IValue (Crossing::*)(const c10::IValue&);

  struct WithDevice : c10::TensorImpl {
    using TensorImpl::device_opt_;
  };

  // A sparse tensor has no storage that would tell its device, only dense parts.
  at::Tensor sparse_on(c10::Device device, const at::Tensor& like, Conversion convert) {
    auto part = [&](const at::Tensor& dense) { return (this->*convert)(dense).toTensor(); };
    c10::TensorImpl* source = like.unsafeGetTensorImpl();
    auto made = source->shallow_copy_and_detach(source->version_counter(), true);
    made->_change_backend_component_keys(device);
    (*made).*(&WithDevice::device_opt_) = device;
    if (auto* listed = dynamic_cast<at::SparseTensorImpl*>(made.get())) {
      bool is_coalesced = listed->coalesced();
      listed->set_indices_and_values_unsafe(part(listed->indices()), part(listed->values()));
      listed->set_coalesced(is_coalesced);
    } else {
      auto& rows = dynamic_cast<at::SparseCsrTensorImpl&>(*made);
      rows.set_member_tensors(part(rows.compressed_indices()), part(rows.plain_indices()), part(rows.values()),
                              like.sizes());
    }
    return at::Tensor(std::move(made));
  }

  c10::IValue in_list(const c10::IValue& value, Conversion convert) {
    if (!value.isList() || value.isIntList()) return value;
    c10::impl::GenericList list = value.toList().copy();
    for (size_t at = 0; at < list.size(); at++) list.set(at, (this->*convert)(list.get(at)));
    return list;
  }

  static at::Tensor on(const c10::Storage& storage, const at::Tensor& like) {
    c10::TensorImpl* source = like.unsafeGetTensorImpl();
    auto made = source->shallow_copy_and_detach(source->version_counter(), true);
    made->set_storage_keep_dtype(storage);
    made->_change_backend_component_keys(storage.device());
    return at::Tensor(std::move(made));
  }

  at::Tensor to_cpu(const at::Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    if (!tensor.is_cuda()) {
      has_cpu_tensor |= tensor.dim() > 0 && tensor.numel() > 0;
      if (tensor.has_storage()) cpu_storages_.push_back(tensor.storage());
      return tensor;
    }
    for (auto& [own, alias] : tensors_) {
      if (own.is_same(tensor)) return alias;
    }
    if (!device_) device_ = tensor.device();
    at::Tensor alias =
        tensor.has_storage() ? on(to_cpu(tensor.storage()), tensor) : sparse_on(c10::kCPU, tensor, &Crossing::to_cpu);
    return tensors_.emplace_back(tensor, alias).second;
  }

  c10::Storage to_cpu(const c10::Storage& storage) {
    for (auto& [own, alias] : storages_) {
      if (own.is_alias_of(storage)) return alias;
    }
    // A collective goes on after its call has returned, so the alias keeps the memory alive.
    auto forget = [](void* kept) { delete static_cast<c10::Storage*>(kept); };
    c10::DataPtr shared(storage.mutable_data(), new c10::Storage(storage), forget, c10::kCPU);
    c10::Storage alias({}, storage.nbytes(), std::move(shared), c10::GetCPUAllocator(), storage.resizable());
    return storages_.emplace_back(storage, alias).second;
  }

  c10::Storage to_card(const c10::Storage& storage) {
    for (auto& [own, alias] : storages_) {
      if (alias.is_alias_of(storage)) return own;
    }
    c10::DataPtr data = Memory::get().adopt(storage.mutable_data_ptr(), storage.nbytes(), device());
    c10::Storage own({}, storage.nbytes(), std::move(data), &Memory::get(), true);
    return storages_.emplace_back(own, storage).first;
  }

  std::optional<c10::Device> device_;
  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;  // the card's, and its alias
  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;
  std::vector<c10::Storage> cpu_storages_;  // of arguments that are really on the CPU, and so stay there
};

}  // namespace card
