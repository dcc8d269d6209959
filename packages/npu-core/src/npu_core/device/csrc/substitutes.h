// Sends the calls that a CPU kernel cannot take to a substitute, which the package `substitutes` provides. The choice is
// made here so that the other calls of the same operator never enter Python.
#pragma once

#include "recorded_operators.h"
#include "registry.h"

namespace npu_device {

struct ChooseByDtype final : c10::OperatorKernel {
  ChooseByDtype(c10::OperatorHandle substitute, size_t argument, std::vector<at::ScalarType> dtypes)
      : substitute(substitute), argument(argument), dtypes(std::move(dtypes)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) const {
    const auto dtype = torch::jit::peek(*stack, argument, op.schema().arguments().size()).toTensor().scalar_type();
    run_or_record(dtypes.empty() || std::ranges::count(dtypes, dtype) ? substitute : op, stack);
  }

  const c10::OperatorHandle substitute;
  const size_t argument;
  const std::vector<at::ScalarType> dtypes;  // Empty for all.
};

// From now on, `npu_substitutes::NAME` runs in place of `aten::NAME` when an argument has one of the dtypes.
inline void add_substitute(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  const torch::jit::Stack given = torch::jit::pop(*stack, 4);
  const std::string &name = given[0].toStringRef(), &overload = given[1].toStringRef(), &argument = given[2].toStringRef();
  std::vector<at::ScalarType> dtypes;
  for (const c10::IValue& dtype : given[3].toListRef()) dtypes.push_back(dtype.toScalarType());
  const auto substitute = c10::Dispatcher::singleton().findSchemaOrThrow(("npu_substitutes::" + name).c_str(), overload.c_str());
  auto kernel = std::make_unique<ChooseByDtype>(substitute, substitute.schema().argumentIndexWithName(argument).value(), dtypes);
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silent;  // torch warns that this replaces the device's own kernel.
  c10::WarningUtils::WarningHandlerGuard guard(&silent);
  library("aten", c10::DispatchKey::PrivateUse1)
      ->impl(c10::toString(c10::OperatorName(name, overload)).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

}  // namespace npu_device
