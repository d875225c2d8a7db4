// Another runtime's use of the installed header: no torch, no Python. test_header.py loads it.
#include <torch_dlpack_ext/managed_tensor.h>

#include <cstdint>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace {

using torch_dlpack_ext::Flags;
using torch_dlpack_ext::ManagedTensor;

static_assert(!std::is_copy_constructible_v<ManagedTensor>);
static_assert(!std::is_copy_assignable_v<ManagedTensor>);
static_assert(std::is_nothrow_move_constructible_v<ManagedTensor>);
static_assert(std::is_nothrow_move_assignable_v<ManagedTensor>);
static_assert(!std::is_convertible_v<int, Flags>);
static_assert(static_cast<uint64_t>(Flags::READ_ONLY) == DLPACK_FLAG_BITMASK_READ_ONLY);
static_assert(static_cast<uint64_t>(Flags::IS_COPIED) == DLPACK_FLAG_BITMASK_IS_COPIED);
static_assert(static_cast<uint64_t>(Flags::IS_SUBBYTE_TYPE_PADDED) == 4);

int freed = 0;

struct Vector {
  std::vector<int32_t> values;
  int64_t size = 0;
  int64_t stride = 1;
};

ManagedTensor iota(int size, bool versioned, Flags flags = Flags::NONE) {
  auto vector = std::make_unique<Vector>();
  vector->values.resize(size);
  vector->size = size;
  std::iota(vector->values.begin(), vector->values.end(), 0);

  DLTensor tensor{};
  tensor.data = vector->values.data();
  tensor.device = {kDLCPU, 0};
  tensor.ndim = 1;
  tensor.dtype = {kDLInt, 32, 1};
  tensor.shape = &vector->size;
  tensor.strides = &vector->stride;
  const auto deleter = [](void* context) {
    delete static_cast<Vector*>(context);
    ++freed;
  };
  return versioned ? ManagedTensor::versioned(tensor, vector.release(), deleter, flags)
                   : ManagedTensor::legacy(tensor, vector.release(), deleter);
}

bool refuses_to_be_read(const ManagedTensor& owner) {
  try {
    static_cast<void>(owner.tensor());
  } catch (const std::logic_error&) {
    return !owner.readable();
  }
  return false;
}

}  // namespace

extern "C" {

int take_freed_count() {
  return std::exchange(freed, 0);
}

void* produce(int size, bool versioned, int flags) {
  return std::visit([](auto* pointer) -> void* { return pointer; },
                    iota(size, versioned, static_cast<Flags>(flags)).release());
}

/// Takes an int32 matrix, writes its values to `out` row by row, and returns its flags.
int consume(void* pointer, bool versioned, int32_t* out) {
  const ManagedTensor owner = versioned
                                  ? ManagedTensor(static_cast<DLManagedTensorVersioned*>(pointer))
                                  : ManagedTensor(static_cast<DLManagedTensor*>(pointer));
  const DLTensor& tensor = owner.tensor();
  const auto* values = static_cast<const int32_t*>(tensor.data) + tensor.byte_offset / 4;
  for (int64_t row = 0; row < tensor.shape[0]; ++row) {
    for (int64_t column = 0; column < tensor.shape[1]; ++column) {
      *out++ = values[row * tensor.strides[0] + column * tensor.strides[1]];
    }
  }
  return static_cast<int>(owner.flags());
}

bool empty_owner_has_nothing() {
  ManagedTensor owner;
  owner.set_flags(Flags::READ_ONLY);
  return !owner && !owner.version() && owner.flags() == Flags::NONE && refuses_to_be_read(owner);
}

bool versioned_flags_can_be_replaced() {
  ManagedTensor owner = iota(1, true, Flags::READ_ONLY | Flags::IS_COPIED);
  owner.set_flags((owner.flags() & ~Flags::READ_ONLY) | Flags::IS_SUBBYTE_TYPE_PADDED);
  return owner.flags() == (Flags::IS_COPIED | Flags::IS_SUBBYTE_TYPE_PADDED) &&
         has(owner.flags(), Flags::IS_COPIED) && !has(owner.flags(), Flags::READ_ONLY) &&
         owner.version()->major == DLPACK_MAJOR_VERSION;
}

bool legacy_has_no_flags_or_version() {
  ManagedTensor owner = iota(3, false);
  owner.set_flags(Flags::READ_ONLY);
  return owner.flags() == Flags::NONE && !owner.version() && owner.tensor().shape[0] == 3;
}

bool moving_transfers_ownership() {
  ManagedTensor first = iota(3, true);
  ManagedTensor second(std::move(first));
  // NOLINTNEXTLINE(bugprone-use-after-move): what a move leaves behind is under test.
  return !first && second.tensor().shape[0] == 3 && freed == 0;
}

bool assignment_frees_the_old_tensor() {
  ManagedTensor owner = iota(1, true);
  owner = iota(2, false);
  ManagedTensor& same = owner;
  owner = std::move(same);
  return freed == 1 && owner.tensor().shape[0] == 2 && !owner.version();
}

bool release_does_not_free() {
  ManagedTensor owner = iota(1, false);
  const ManagedTensor adopter(std::get<DLManagedTensor*>(owner.release()));
  return !owner && adopter && freed == 0;
}

bool null_deleters_are_fine() {
  DLManagedTensor legacy{};
  DLManagedTensorVersioned versioned{};
  versioned.version.major = DLPACK_MAJOR_VERSION;
  return ManagedTensor(&legacy).readable() && ManagedTensor(&versioned).readable() &&
         ManagedTensor::versioned({}, nullptr, nullptr) &&
         ManagedTensor::legacy({}, nullptr, nullptr);
}

bool foreign_major_version_is_freed_unread() {
  DLManagedTensorVersioned foreign{};
  foreign.version.major = DLPACK_MAJOR_VERSION + 1;
  foreign.flags = 1;
  foreign.deleter = [](DLManagedTensorVersioned*) { ++freed; };
  ManagedTensor owner(&foreign);
  owner.set_flags(Flags::IS_COPIED);
  return refuses_to_be_read(owner) && owner.flags() == Flags::NONE && foreign.flags == 1 &&
         owner.version()->major == DLPACK_MAJOR_VERSION + 1;
}

}  // extern "C"
