// The compiler's own words, and the intrinsics of the scalar unit: flags, mutexes, events between cores, caches, SIMT.
#pragma once

#include "elements.hpp"

#define __global__
#define __gm__
#define __ubuf__
#define AICORE
#define PTO_SYNCALL_AIV_KERNEL_META(entry) static_assert(sizeof(#entry) > 1)

// Scoped, so that neither a number nor one of the others passes for one.
enum class pipe_t { S, V, M, MTE1, MTE2, MTE3, FIX, ALL };
enum class event_t { ID0, ID1, ID2, ID3, ID4, ID5, ID6, ID7 };
enum class cache_line_t { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class dcci_dst_t { CACHELINE_ALL, CACHELINE_UB, CACHELINE_OUT, CACHELINE_ATOMIC };

constexpr pipe_t PIPE_S = pipe_t::S, PIPE_V = pipe_t::V, PIPE_M = pipe_t::M, PIPE_MTE1 = pipe_t::MTE1;
constexpr pipe_t PIPE_MTE2 = pipe_t::MTE2, PIPE_MTE3 = pipe_t::MTE3, PIPE_FIX = pipe_t::FIX, PIPE_ALL = pipe_t::ALL;
constexpr event_t EVENT_ID0{0}, EVENT_ID1{1}, EVENT_ID2{2}, EVENT_ID3{3};
constexpr event_t EVENT_ID4{4}, EVENT_ID5{5}, EVENT_ID6{6}, EVENT_ID7{7};

int64_t get_block_idx();
int64_t get_block_num();
int64_t get_subblockid();
void trap();

void set_flag(pipe_t from, pipe_t to, event_t id);
void wait_flag(pipe_t from, pipe_t to, event_t id);
void pipe_barrier(pipe_t pipe);
void ffts_cross_core_sync(pipe_t pipe, uint64_t message);

void dcci(__gm__ void* address, cache_line_t extent);
void dcci(__gm__ void* address, cache_line_t extent, dcci_dst_t lines);

uint64_t get_ctrl();
void set_ctrl(uint64_t bits);
uint64_t sbitset0(uint64_t bits, int64_t place);
uint64_t sbitset1(uint64_t bits, int64_t place);
void set_mask_norm();
void set_mask_count();
void set_vector_mask(uint64_t high, uint64_t low);

#if __NPU_ARCH__ == 2201
void set_ffts_base_addr(uint64_t address);
void wait_flag_dev(int64_t id);
#else
void wait_flag_dev(pipe_t pipe, int64_t id);
void set_intra_block(pipe_t pipe, uint64_t id);
void wait_intra_block(pipe_t pipe, uint64_t id);
void get_buf(pipe_t pipe, uint64_t id, bool mode);
void rls_buf(pipe_t pipe, uint64_t id, bool mode);
int64_t get_ar();
#endif

namespace cce {

#ifdef NPU_PRINTS  // It goes with --cce-enable-print, without which bisheng has no printf.
int printf(const char* format, ...) __attribute__((format(printf, 1, 2)));
#endif

}  // namespace cce

#if __NPU_ARCH__ != 2201 && defined(__DAV_VEC__)
#define __simt_vf__
#define __simt_callee__
#define __launch_bounds__(threads) __attribute__((aligned((threads) >= 1 && (threads) <= 2048 ? 1 : -1)))

namespace cce {

struct dim3 {
  uint32_t x, y, z;
};

template <auto Function, class... Arguments>
void async_invoke(dim3 threads, Arguments... arguments) {
  Function(arguments...);
}

}  // namespace cce

extern const cce::dim3 threadIdx;
#endif

namespace pto {

enum class SyncCoreType { AIVOnly, AICOnly, Mix };

uint16_t getFFTSMsg(uint16_t mode, uint16_t id);

template <SyncCoreType Cores>
void SYNCALL();

}  // namespace pto
