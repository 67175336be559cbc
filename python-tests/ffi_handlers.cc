// Handlers that between them use every part of the XLA FFI that Ferrule offers.

#include <algorithm>
#include <memory>
#include <numeric>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Affine,
    [](Input x, Output y, float scale, ffi::Span<const int32_t> offsets, bool negate,
       std::string_view complaint, ffi::Dictionary nested) {
      if (!complaint.empty()) return ffi::Error::InvalidArgument(std::string(complaint));
      int64_t offset = std::accumulate(offsets.begin(), offsets.end(), 0) +
                       nested.get<int64_t>("offset").value();
      for (size_t i = 0; i < x.element_count(); ++i) {
        y->typed_data()[i] = (negate ? -scale : scale) * x.typed_data()[i] + offset;
      }
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind()
        .Arg<Input>()
        .Ret<Input>()
        .Attr<float>("scale")
        .Attr<ffi::Span<const int32_t>>("offsets")
        .Attr<bool>("negate")
        .Attr<std::string_view>("complaint")
        .Attr<ffi::Dictionary>("nested"));

// Adds each element's position in memory to what the result already holds.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    AddPosition,
    [](Input, Output y) {
      for (size_t i = 0; i < y->element_count(); ++i) y->typed_data()[i] += i;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<Input>().Ret<Input>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    FillLater,
    [](ffi::ThreadPool pool, Output y) {
      ffi::CountDownPromise promise(y->element_count());
      ffi::Future future(promise);
      for (size_t i = 0; i < y->element_count(); ++i) {
        pool.Schedule([=]() mutable {
          y->typed_data()[i] = i;
          promise.CountDown();
        });
      }
      return future;
    },
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Ret<Input>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ReverseThroughScratch,
    [](ffi::ScratchAllocator allocator, Input x, Output y) {
      auto* scratch = static_cast<float*>(allocator.Allocate(x.size_bytes(), 64).value());
      std::copy_n(x.typed_data(), x.element_count(), scratch);
      std::reverse_copy(scratch, scratch + x.element_count(), y->typed_data());
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ctx<ffi::ScratchAllocator>().Arg<Input>().Ret<Input>());

struct Counter {
  static inline ffi::TypeId id = {};
  float next;
};

extern "C" ffi::TypeId* CounterId() { return &Counter::id; }

extern "C" const ffi::TypeInfo* CounterInfo() {
  static auto info = ffi::MakeTypeInfo<Counter>();
  return &info;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    StartCounter,
    [](float start) -> ffi::ErrorOr<std::unique_ptr<Counter>> {
      return std::make_unique<Counter>(Counter{start});
    },
    ffi::Ffi::BindInstantiate().Attr<float>("start"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Count,
    [](Counter* counter, Output y, float) {
      *y->typed_data() = counter->next++;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Input>().Attr<float>("start"));
