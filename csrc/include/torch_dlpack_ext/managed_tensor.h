// One owner for a DLPack tensor, whichever of the two ABIs it arrived in.
//
// Needs C++17 and dlpack.h 1.0 or newer, and neither torch nor Python. To choose which dlpack.h
// is used, include it before this file.
#pragma once

#ifndef DLPACK_DLPACK_H_
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#elif __has_include(<dlpack.h>)
#include <dlpack.h>
#else
#include <ATen/dlpack.h>
#endif
#endif

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>
#include <variant>

namespace torch_dlpack_ext {

/// The bits of DLManagedTensorVersioned::flags.
enum class Flags : std::uint64_t {
  NONE = 0,
  READ_ONLY = 1U << 0U,
  IS_COPIED = 1U << 1U,
  IS_SUBBYTE_TYPE_PADDED = 1U << 2U,
};

constexpr Flags operator|(Flags a, Flags b) noexcept {
  return static_cast<Flags>(static_cast<std::uint64_t>(a) | static_cast<std::uint64_t>(b));
}

constexpr Flags operator&(Flags a, Flags b) noexcept {
  return static_cast<Flags>(static_cast<std::uint64_t>(a) & static_cast<std::uint64_t>(b));
}

constexpr Flags operator~(Flags a) noexcept {
  return static_cast<Flags>(~static_cast<std::uint64_t>(a));
}

/// Whether every bit of `wanted` is set in `flags`.
constexpr bool has(Flags flags, Flags wanted) noexcept {
  return (flags & wanted) == wanted;
}

/// Owns a DLManagedTensor or a DLManagedTensorVersioned, and runs its deleter exactly once.
/// A NULL deleter means that there is nothing to free.
class ManagedTensor {
 public:
  /// Frees what a tensor built by versioned() or legacy() refers to. May be NULL; must not throw.
  using ContextDeleter = void (*)(void* context);
  /// An empty owner releases a null DLManagedTensorVersioned*.
  using Pointer = std::variant<DLManagedTensorVersioned*, DLManagedTensor*>;

  ManagedTensor() noexcept = default;
  explicit ManagedTensor(DLManagedTensor* adopted) noexcept : legacy_(adopted) {}
  explicit ManagedTensor(DLManagedTensorVersioned* adopted) noexcept : versioned_(adopted) {}

  /// Builds a versioned tensor. `tensor.shape` and `tensor.strides` are not copied: `context` must
  /// keep them and the data alive. `deleter(context)` runs once, even if this call throws.
  static ManagedTensor versioned(const DLTensor& tensor, void* context, ContextDeleter deleter,
                                 Flags flags = Flags::NONE) {
    auto* built = build<DLManagedTensorVersioned>(tensor, context, deleter);
    built->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    built->flags = static_cast<std::uint64_t>(flags);
    return ManagedTensor(built);
  }

  /// As versioned(), for a consumer that knows only DLManagedTensor.
  static ManagedTensor legacy(const DLTensor& tensor, void* context, ContextDeleter deleter) {
    return ManagedTensor(build<DLManagedTensor>(tensor, context, deleter));
  }

  ManagedTensor(const ManagedTensor&) = delete;
  ManagedTensor& operator=(const ManagedTensor&) = delete;

  ManagedTensor(ManagedTensor&& other) noexcept
      : legacy_(std::exchange(other.legacy_, nullptr)),
        versioned_(std::exchange(other.versioned_, nullptr)) {}

  ManagedTensor& operator=(ManagedTensor&& other) noexcept {
    ManagedTensor taken(std::move(other));
    std::swap(legacy_, taken.legacy_);
    std::swap(versioned_, taken.versioned_);
    return *this;
  }

  ~ManagedTensor() {
    run_deleter(legacy_);
    run_deleter(versioned_);
  }

  explicit operator bool() const noexcept { return legacy_ != nullptr || versioned_ != nullptr; }

  /// False when empty, and for a major version whose layout this header does not know. Only the
  /// version and the deleter of such a tensor are ever touched.
  [[nodiscard]] bool readable() const noexcept { return legacy_ != nullptr || has_flags(); }

  /// Throws std::logic_error unless readable().
  [[nodiscard]] const DLTensor& tensor() const {
    if (!readable()) {
      throw std::logic_error("ManagedTensor is empty or holds an unknown DLPack major version");
    }
    return legacy_ != nullptr ? legacy_->dl_tensor : versioned_->dl_tensor;
  }

  /// No value for a legacy tensor or an empty owner.
  [[nodiscard]] std::optional<DLPackVersion> version() const noexcept {
    return versioned_ != nullptr ? std::optional(versioned_->version) : std::nullopt;
  }

  /// NONE for a legacy or unreadable tensor.
  [[nodiscard]] Flags flags() const noexcept {
    return has_flags() ? static_cast<Flags>(versioned_->flags) : Flags::NONE;
  }

  /// Replaces the flags. Does nothing to a legacy or unreadable tensor.
  void set_flags(Flags flags) noexcept {
    if (has_flags()) {
      versioned_->flags = static_cast<std::uint64_t>(flags);
    }
  }

  /// Gives up ownership: running the deleter becomes the caller's duty.
  [[nodiscard]] Pointer release() noexcept {
    if (legacy_ != nullptr) {
      return std::exchange(legacy_, nullptr);
    }
    return std::exchange(versioned_, nullptr);
  }

 private:
  template <class Managed>
  struct Built : Managed {
    ContextDeleter context_deleter;
  };

  template <class Managed>
  static Managed* build(const DLTensor& tensor, void* context, ContextDeleter deleter) {
    Built<Managed>* built = nullptr;
    try {
      built = new Built<Managed>{};
    } catch (...) {
      if (deleter != nullptr) {
        deleter(context);
      }
      throw;
    }
    built->dl_tensor = tensor;
    built->manager_ctx = context;
    built->context_deleter = deleter;
    built->deleter = [](Managed* self) {
      auto* whole = static_cast<Built<Managed>*>(self);
      if (whole->context_deleter != nullptr) {
        whole->context_deleter(whole->manager_ctx);
      }
      delete whole;
    };
    return built;
  }

  template <class Managed>
  static void run_deleter(Managed* managed) noexcept {
    if (managed != nullptr && managed->deleter != nullptr) {
      managed->deleter(managed);
    }
  }

  [[nodiscard]] bool has_flags() const noexcept {
    return versioned_ != nullptr && versioned_->version.major == DLPACK_MAJOR_VERSION;
  }

  DLManagedTensor* legacy_ = nullptr;
  DLManagedTensorVersioned* versioned_ = nullptr;
};

}  // namespace torch_dlpack_ext
