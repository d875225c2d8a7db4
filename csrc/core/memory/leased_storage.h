// A storage over memory that is reused or unmapped once its lease ends.
//
// torch moves a storage to other memory in order to resize it or to share it between processes, and
// drops the old pointer. An ndarray or a DLPack capsule over the old memory then holds only the
// storage. So the pointer holds the lease, and the storage itself holds it too.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/Storage.h>

namespace tde {

class LeasedStorage final : public c10::StorageImpl {
 public:
  using Lease = c10::intrusive_ptr<c10::intrusive_ptr_target>;

  LeasedStorage(size_t bytes, c10::DataPtr data, Lease lease, bool resizable)
      : StorageImpl(use_byte_size_t(), static_cast<int64_t>(bytes), std::move(data),
                    resizable ? c10::GetCPUAllocator() : nullptr, resizable),
        lease_(std::move(lease)) {}

  void release_resources() override {
    StorageImpl::release_resources();
    lease_.reset();
  }

 private:
  Lease lease_;
};

template <class Lease>
void drop_lease(void* lease) {
  c10::intrusive_ptr<Lease>::reclaim(static_cast<Lease*>(lease));
}

template <class Lease>
c10::DataPtr leased_pointer(void* data, c10::intrusive_ptr<Lease> lease, c10::Device device) {
  return {data, lease.release(), drop_lease<Lease>, device};
}

/// Null unless the pointer holds a lease of this type.
template <class Lease>
Lease* lease_of(const c10::DataPtr& pointer) {
  return pointer.cast_context<Lease>(drop_lease<Lease>);
}

/// `data` is host memory. The lease may end on any thread.
template <class Lease>
c10::Storage leased_storage(void* data, size_t bytes, const c10::intrusive_ptr<Lease>& lease,
                            bool resizable) {
  return {c10::make_intrusive<LeasedStorage>(bytes, leased_pointer(data, lease, c10::kCPU), lease,
                                             resizable)};
}

}  // namespace tde
