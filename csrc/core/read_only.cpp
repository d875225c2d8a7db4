#include "core/read_only.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>

#include <mutex>

#include "core/placement.h"

namespace tde {
namespace {

/// The source outlives the copy's making, as a running kernel may still hold the old pointer.
struct Holder {
  Owner source;
  bool copies_on_write;
  c10::DataPtr copy;
};

void delete_holder(void* holder) {
  delete static_cast<Holder*>(holder);
}

// torch calls the materializer with no lock, so two threads can arrive together. A fork waits for
// the lock, or the child could inherit it held.
std::mutex materializing;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { materializing.lock(); }, [] { materializing.unlock(); }, [] { materializing.unlock(); });

void materialize(c10::StorageImpl* storage) {
  const std::scoped_lock lock(materializing);
  c10::DataPtr& pointer = storage->_mutable_data_ptr_no_checks();
  auto* holder = pointer.cast_context<Holder>(delete_holder);
  if (holder == nullptr || holder->copy) {
    return;
  }
  c10::DataPtr copy = c10::GetCPUAllocator()->allocate(storage->nbytes());
  advise_huge_pages(copy.get(), storage->nbytes());
  std::memcpy(copy.get(), pointer.get(), storage->nbytes());
  holder->copy = std::move(copy);
  pointer = c10::DataPtr(holder->copy.get(), pointer.release_context(), delete_holder, c10::kCPU);
}

c10::StorageImpl& attach(const at::Tensor& tensor, Owner owner, bool copies_on_write) {
  c10::StorageImpl& storage = *tensor.storage().unsafeGetStorageImpl();
  auto* holder = new Holder{std::move(owner), copies_on_write, {}};
  storage.set_data_ptr_noswap({storage.mutable_data(), holder, delete_holder, storage.device()});
  return storage;
}

const Holder* holder_of(const at::Tensor& tensor) {
  if (!tensor.has_storage()) {
    return nullptr;
  }
  return tensor.storage()
      .unsafeGetStorageImpl()
      ->_mutable_data_ptr_no_checks()
      .cast_context<Holder>(delete_holder);
}

}  // namespace

void copy_on_first_write(const at::Tensor& tensor, Owner owner) {
  compat::set_materializer(attach(tensor, std::move(owner), true), materialize);
}

void mark_unprotected(const at::Tensor& tensor, Owner owner) {
  attach(tensor, std::move(owner), false);
}

bool holds_read_only_source(const at::Tensor& tensor) {
  return holder_of(tensor) != nullptr;
}

bool is_unprotected(const at::Tensor& tensor) {
  const Holder* holder = holder_of(tensor);
  return holder != nullptr && !holder->copies_on_write;
}

}  // namespace tde
