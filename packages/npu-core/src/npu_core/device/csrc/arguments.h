// Walks the arguments and the results of a boxed call.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace npu_device {

inline bool is_on_device(const at::Tensor& tensor) { return tensor.defined() && tensor.is_privateuseone(); }

// Calls `visit` on each tensor of an argument or a result.
template <class Visit>
void for_tensors(const c10::IValue& value, Visit visit) {
  if (value.isTensor()) {
    visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef())
      if (item.isTensor()) visit(item.toTensor());
  }
}

// Replaces each tensor of an argument or a result. A list is the caller's, so a new one is made.
inline void map_tensors(c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> map) {
  if (value.isTensor()) {
    value = map(value.toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    c10::impl::GenericList mapped(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) mapped.push_back(item.isTensor() ? map(item.toTensor()) : item);
    value = std::move(mapped);
  }
}

inline bool is_written(const c10::Argument& argument) {
  return argument.alias_info() && argument.alias_info()->isWrite();
}

inline bool is_generator(const c10::Argument& argument) {
  const auto* optional = argument.type()->castRaw<c10::OptionalType>();
  return (optional ? optional->getElementType() : argument.type())->kind() == c10::TypeKind::GeneratorType;
}

}  // namespace npu_device
