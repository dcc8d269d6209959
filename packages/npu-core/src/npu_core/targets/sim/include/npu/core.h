// A running core, as generated code sees it, and the launch of a kernel. The runtime library implements both.
#pragma once

#include "observer.h"

namespace npu {

// One axis of a tensor, and where a window starts on it.
struct Extent {
  int64 size, stride, start;
  int block = 0;  // For the columns of an NZ tensor, how many lie side by side. `stride` then leads to the next such.
};

// One dimension of a window of a tensor: `size` steps along `axis`, or along none if that is -1.
struct Dim {
  int64 size;
  int axis;
  int64 step;
};

class NPU_EXPORT Core {
 public:
  int index;  // Among all cores of the launch. A mixed block is its cube core, then its two vector cores.
  Unit unit;
  int64 block_idx, block_num, subblock_idx, subblock_num;
  int64 ub_bytes;
  int64 special[2] = {};  // Special registers, for the instructions of plugins.

  // These make windows, and fault if one is out of bounds. A negative pitch means the tile's own.
  Window tile(int site, const TileSpec& spec, int64 address, int64 rows, int64 cols, int64 row = 0, int64 col = 0,
              int64 pitch = -1, int subblock = -1);
  Window view(int site, int pointer, int bits, int64 byte_offset, const Extent* axes, int rank, Dim rows, Dim cols, Use use);
  template <int Rank>
  NPU_INLINE Window view(int site, int pointer, int bits, int64 byte_offset, const Extent (&axes)[Rank], Dim rows, Dim cols,
                         Use use = Use::read) {
    return view(site, pointer, bits, byte_offset, axes, Rank, rows, cols, use);
  }

  // For an instruction that writes only some elements of a view. Unless it may write them all, it checks each.
  bool may_write(const Window& view);
  void check_write(int site, const Window& view, const char* element);

  void set_flag(int site, Pipe src, Pipe dst, int64 id);
  void wait_flag(int site, Pipe src, Pipe dst, int64 id);
  void barrier(int site, Pipe pipe);
  void mutex_lock(int site, Pipe pipe, int64 id);
  void mutex_unlock(int site, Pipe pipe, int64 id);
  void set_cross_core(int site, Pipe pipe, Scope scope, int64 id);
  void wait_cross_core(int site, Pipe pipe, Scope scope, int64 id);
  void sync_all(int site, Cores cores);

  // Each iteration of a loop calls one of these, which see to the time-out, Ctrl-C and other cores' turns.
  NPU_INLINE void poll(int site) {
    if (--fuel_ < 0) refuel(site, false);
  }
  NPU_INLINE void spin(int site) {
    if (--fuel_ < 0) refuel(site, true);
  }

  // In step mode, before each instruction.
  void step(int site, const Operand* operands, int count);
  template <int Count>
  NPU_INLINE void step(int site, const Operand (&operands)[Count]) {
    step(site, operands, Count);
  }

  // In step mode, these reach the observer's methods of the same names.
  void touch(int site, const Run&);
  uint8 scalar_mark(int site);
  void strand(int site, int64 thread);
  void assigned(int site);

  // Host memory of this core, aligned for vectors. It lasts until the slot is asked for again.
  void* scratch(int slot, int64 bytes);

  // Stops the launch with an AIC Error. No destructor runs, so the caller must own nothing.
  [[noreturn]] void fault(int site, const char* kind, const char* format, ...) __attribute__((format(printf, 4, 5)));

 protected:
  void refuel(int site, bool spinning);
  int fuel_ = 0;
};

struct PointerSpec {
  const char* name;
  bool written, only_written;
};

struct ByteRange {
  int64 begin, end;
};

struct Program {
  const char* name;
  void (*entry)(Core&, const void* arguments);
  bool has_vector, has_cube;
  int resident_blocks;  // How many the chip runs at once.
  int64 memory[kSpaces];
  ByteRange poison[kSpaces];  // Holds all that can be read before it is written.
  const PointerSpec* pointers;  // The parameters, then the workspaces.
  int pointer_count, workspace_count;
  bool needs_distinct_arguments;
  bool defers;        // Whether its cube cores put off loads and products until something looks at their results.
  const Site* sites;  // Null in fast mode.
  int site_count;
  int scalar_count, argument_bytes;

  NPU_INLINE int block_size() const { return has_vector && has_cube ? chip::kMixedBlockCores : 1; }
};

enum class Order : int64 { free, ascending, descending };

// How much of a launch goes through the task queue: the levels of TASK_QUEUE_ENABLE.
enum class Queuing : int64 { none, kernel, tiling };

// One axis of an argument that may have gaps.
struct Stride {
  int64 size, elements;
};

// What Python packs for a launch. A `Storage` for each pointer follows, then 8 bytes for each scalar, and then the
// strides of all pointers.
struct Request {
  int64 threads;
  double timeout;
  Observer* observer;
  Order order;  // Unless free, one thread runs the cores in turn, an instruction at a time.
  Queuing queuing;
  int64 owner;           // Names the kernel if it faults in the queue.
  uint64 logged_stream;  // Unless it is zero, a wrapper logs the launch.

  NPU_INLINE const Storage* storages() const { return reinterpret_cast<const Storage*>(this + 1); }
  template <class Value>
  NPU_INLINE Value scalar(int pointer_count, int index) const {
    return peek<Value>(reinterpret_cast<const char*>(storages() + pointer_count) + 8 * index);
  }
};

enum Status : int { kDone, kFault, kAliased, kInterrupted, kEarlierFault };

// The steps of a launch. `submit` comes first, and calls `tile_and_launch` now or from the queue.
NPU_EXPORT Status submit(const Program&, const Request&, Status (*tile_and_launch)(const Request*));
NPU_EXPORT Status check_tiling(int64 block_dim);
NPU_EXPORT Status allocate_workspace(const Program&, const int64* workspace_bytes, char** workspace);
// It takes the workspace over, or allocates one.
NPU_EXPORT Status launch(const Program&, const Request&, const void* arguments, int64 block_dim, const int64* workspace_bytes,
                         char* workspace = nullptr);

// A fault of the scalar unit: on a core it stops the launch, and in the host's tiling it refuses it.
NPU_EXPORT void scalar_fault(int site, const char* kind, const char* message);

}  // namespace npu
