#include "core/read_only/protection.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "core/memory/leased_storage.h"
#include "core/memory/placement.h"

namespace tde {
namespace {

enum class Guard : uint8_t { None, Waiting, Moved };

/// The source outlives the move to a copy or a mapping, as a running kernel may still hold the old
/// pointer.
struct Holder final : c10::intrusive_ptr_target {
  Holder(Owner source, Guard guard) : source(std::move(source)), guard(guard) {}

  Owner source;
  std::atomic<Guard> guard;
  bool frozen = false;
  std::unique_ptr<PrivateMapping> mapping{};
  c10::DataPtr copy{};
  /// The process in which a thread is moving the storage, or 0. Other threads of that process wait
  /// for it. A forked child, which lacks the thread, does not.
  std::atomic<pid_t> mover = 0;
};

Holder* holder_of(c10::StorageImpl& storage) {
  return lease_of<Holder>(storage._mutable_data_ptr_no_checks());
}

const Holder* holder_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? holder_of(*tensor.storage().unsafeGetStorageImpl()) : nullptr;
}

// torch calls the materializer with no lock, so this one guards the storage's pointer. It is never
// held while memory is copied, because a fork waits for it, or the child could inherit it held.
std::mutex pointer_mutex;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { pointer_mutex.lock(); }, [] { pointer_mutex.unlock(); }, [] { pointer_mutex.unlock(); });

/// Gives the storage memory that it may write. Returns whether that had a cost which a reader
/// should hear of: a large copy, or the end of following a source that can change.
bool leave_source(c10::StorageImpl& storage) {
  std::unique_lock lock(pointer_mutex);
  Holder* holder = holder_of(storage);
  lock.unlock();
  if (holder == nullptr || holder->guard != Guard::Waiting) {
    return false;
  }
  for (const pid_t self = getpid(); holder->mover.exchange(self) == self;) {
    holder->mover.wait(self);
  }
  const auto make_way = c10::make_scope_exit([holder] {
    holder->mover = 0;
    holder->mover.notify_all();
  });
  if (holder->guard != Guard::Waiting) {
    return false;
  }
  c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
  const size_t size = storage.nbytes();
  std::unique_ptr<PrivateMapping> mapping;
  c10::DataPtr copy;
  if (!holder->mapping) {
    mapping = PrivateMapping::of(static_cast<const std::byte*>(pointer.get()), size,
                                 /*copy_size=*/size, /*must_follow=*/false);
  }
  if (!holder->mapping && !mapping) {
    copy = Placement::allocate_bytes(size);
    std::memcpy(copy.get(), pointer.get(), size);
  }
  lock.lock();
  holder->copy = std::move(copy);
  if (mapping) {
    holder->mapping = std::move(mapping);
  }
  void* data = holder->mapping ? holder->mapping->data() : holder->copy.get();
  pointer = c10::DataPtr(data, pointer.release_context(), drop_lease<Holder>, c10::kCPU);
  holder->guard = Guard::Moved;
  return holder->mapping ? !holder->mapping->follows_source() && !holder->frozen
                         : size >= kCostlyCopy || !holder->frozen;
}

/// torch does not say why it wants a pointer. But an operator runs below autograd and without the
/// GIL, and asks only for what it writes. Neither sign is enough alone: inference mode is always
/// below autograd, and saving releases the GIL.
bool is_inside_operator() {
  return c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality) &&
         PyGILState_Check() == 0;
}

void materialize(c10::StorageImpl* storage) {
  static std::atomic<bool> has_warned = false;
  if (!leave_source(*storage) || is_inside_operator() ||
      (has_warned.exchange(true) && !c10::WarningUtils::get_warnAlways())) {
    return;
  }
  warn_from_any_thread(c10::str(
      "A tensor has stopped sharing its read-only source: it now has a private copy of those ",
      storage->nbytes(),
      " bytes, and will not see changes to the source. The cause is a request for a writable "
      "pointer, as made by .numpy(), .data_ptr(), saving or a compiled kernel. If nothing writes "
      "to the tensor, share without protection: pass copy=False to asarray or from_dlpack, or call "
      "torch_dlpack_ext.install(read_only=\"share\"). This warning is shown once."));
}

/// Gives a host tensor a storage over the same bytes, whose lease is `holder`.
c10::StorageImpl& attach(const at::Tensor& tensor, const c10::intrusive_ptr<Holder>& holder) {
  const c10::Storage& borrowed = tensor.storage();
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(
      leased_storage(borrowed.mutable_data(), borrowed.nbytes(), holder, /*resizable=*/false));
  return *tensor.storage().unsafeGetStorageImpl();
}

}  // namespace

void copy_on_first_write(const at::Tensor& tensor, Owner owner, bool frozen) {
  const auto holder = c10::make_intrusive<Holder>(std::move(owner), Guard::Waiting);
  holder->frozen = frozen;
  compat::set_materializer(attach(tensor, holder), materialize);
}

void write_to_mapping(const at::Tensor& tensor, Owner owner,
                      std::unique_ptr<PrivateMapping> mapping) {
  const auto holder = c10::make_intrusive<Holder>(std::move(owner), Guard::Waiting);
  holder->mapping = std::move(mapping);
  c10::StorageImpl& storage = attach(tensor, holder);
  // Reading stays on the source where it can, because the source's pages are already faulted in.
  if (compat::kHasMaterializer) {
    compat::set_materializer(storage, materialize);
  } else {
    leave_source(storage);
  }
}

void mark_unprotected(const at::Tensor& tensor, Owner owner) {
  const c10::Storage& storage = tensor.storage();
  storage.set_data_ptr_noswap(
      leased_pointer(storage.mutable_data(),
                     c10::make_intrusive<Holder>(std::move(owner), Guard::None), storage.device()));
}

bool holds_read_only_source(const at::Tensor& tensor) {
  return holder_of(tensor) != nullptr;
}

bool is_unprotected(const at::Tensor& tensor) {
  const Holder* holder = holder_of(tensor);
  return holder != nullptr && holder->guard == Guard::None;
}

void prepare_to_write(const at::Tensor& tensor) {
  if (holds_read_only_source(tensor)) {
    leave_source(*tensor.storage().unsafeGetStorageImpl());
  }
}

}  // namespace tde
