// The writes to a cube core's memories that fast mode has put off.
//
// A load from a tensor that the kernel never writes can be made at any later time. So it is only noted, and `matmul` reads
// the tensor. Such a product is noted too, and grows while later ones go on along k. Whatever else looks at a memory
// first has its writes made, so every byte that can be seen is as in step mode.
#pragma once

#include <optional>
#include <vector>

#include "product.h"

namespace npu {

class Deferred {
 public:
  void poison_later(Space space, char* begin, int64 bytes) { poison_[int(space)] = {begin, bytes}; }
  // The source is in GM.
  void load_later(const Window& dst, const Window& src);
  // Both factors are in GM.
  void multiply_later(Core&, const MatrixProduct&);

  // Where the elements of a window of L1, L0A or L0B can be read: in GM if their load has been put off, or else in the window.
  Window source_of(const Window&);
  // Makes the loads that such a window may overlap.
  void make_loads(const Window&);
  // Makes all writes to a memory.
  void settle(Core&, Space);

 private:
  struct Load {
    Window dst, src;
  };
  struct Bytes {
    char* begin = nullptr;
    int64 count = 0;
  };

  void make_poison(Space);
  template <class Test>
  void make_loads_if(Test);

  Bytes poison_[kSpaces];
  std::vector<Load> loads_;  // No two overlap, so their order does not matter.
  std::optional<MatrixProduct> product_;
};

}  // namespace npu
