// What differs between the C++ interfaces of torch 2.10 to 2.14.
#pragma once

#include <torch/csrc/autograd/engine.h>

#include <memory>
#include <type_traits>

namespace npu_device {

// Up to torch 2.12, autograd holds its nodes in a `shared_ptr`, and later in an `intrusive_ptr`.
template <typename Node>
auto make_autograd_node() {
  if constexpr (std::is_same_v<decltype(torch::autograd::Edge::function), std::shared_ptr<torch::autograd::Node>>) {
    return std::make_shared<Node>();
  } else {
    return c10::make_intrusive<Node>();
  }
}

}  // namespace npu_device
