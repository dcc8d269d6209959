// The cast to a 16-bit float with the saturation that PTO's library asks of the 950 by default.
#pragma once

#include <npu/library.h>

namespace npu::pypto {

template <class To, class From, Round Mode>
NPU_INLINE Floats saturated(typename From::Wide value) {
  const Floats result = convert<To, From, Mode, false>(value), greatest = floats(same<To, f16> ? 65504.0f : 0x1.fep127f);
  return select(result != result, Floats{}, at_most(at_least(result, -greatest), greatest));
}

}  // namespace npu::pypto
