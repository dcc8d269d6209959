"""The built-in `pl.*` names. Each function is declared once, by its lowering, in the file of its family."""

from npu_pypto.language import system
from npu_pypto.language.allocation import (
    addptr,
    make_ptr,
    make_tensor,
    make_tile,
    make_tile_group,
    set_stride,
    set_validshape,
)
from npu_pypto.language.control import (
    const,
    constexpr,
    get_block_idx,
    get_block_num,
    get_subblock_idx,
    get_subblock_num,
    inline,
    max,
    min,
    range,
    section_cube,
    section_vector,
)
from npu_pypto.language.debugging import dump_data, printf, pto_assert, trap
from npu_pypto.language.elementwise import (
    abs,
    add,
    adds,
    and_,
    cast,
    div,
    divs,
    eq,
    exp,
    expands,
    fill_index,
    ge,
    gt,
    le,
    log,
    lt,
    mul,
    muls,
    ne,
    neg,
    or_,
    recip,
    relu,
    rsqrt,
    select,
    shl,
    shr,
    sqrt,
    sub,
    subs,
    xor,
)
from npu_pypto.language.fused import (
    add_relu,
    add_relu_cast,
    addc,
    axpy,
    fused_mul_add,
    fused_mul_add_relu,
    mul_add_dst,
    mul_cast,
    partadd,
    partmax,
    partmin,
    partmul,
    sub_relu,
    sub_relu_cast,
)
from npu_pypto.language.indexed import gather, gatherb, gathermask, histogram, scatter
from npu_pypto.language.matrix import matmul, matmul_acc, matmul_mx, matmul_mx_acc
from npu_pypto.language.movement import insert, move, transpose
from npu_pypto.language.padding import fillpad
from npu_pypto.language.quantisation import dequant, quant
from npu_pypto.language.records import make_tuple, ssbuf_load, ssbuf_store, struct, struct_array
from npu_pypto.language.reduction import (
    argmax,
    argmin,
    expand_add,
    expand_div,
    expand_max,
    expand_min,
    expand_mul,
    expand_sub,
    maximum,
    minimum,
    sum,
)
from npu_pypto.language.sorting import mrgsort, mrgsort2, sort32
from npu_pypto.language.transfer import getval, load, load_tile, setval, store, store_tile
from npu_pypto.language.vector_mask import reset_mask, set_mask_count, set_mask_norm, set_vec_mask
from npu_pypto.pipeline import names as pipeline
from npu_pypto.runtime.jit import jit
from npu_pypto.simt import names as simt
from npu_pypto.values.datatypes import DataType
from npu_pypto.values.enums import (
    AccPhase,
    AccToVecMode,
    AtomicType,
    CacheLine,
    CrossCoreSyncMode,
    DcciDst,
    FillPadMode,
    MemorySpace,
    PipeType,
    QuantMode,
    ReluPreMode,
    RoundMode,
    STPhase,
    SyncAllMode,
    SyncCoreType,
    TensorLayout,
    TilePad,
)
from npu_pypto.values.parameter_types import Ptr, Scalar, Size, Tensor
from npu_pypto.values.tile_type import TileType
from npu_pypto.values.tiles import Tile
from npu_pypto.vf import names as Vf
from npu_pypto.vf.across import get_spr
from npu_pypto.vf.enums import (
    BinType,
    CastLayout,
    CompareMode,
    DataCopyMode,
    DuplicatePos,
    HistType,
    IndexOrder,
    LoadDist,
    MaskPattern,
    MaskWidth,
    MemBarMode,
    MergeMode,
    PackPart,
    ReduceMode,
    SaturateMode,
    SqueezeMode,
    StoreDist,
    VFRoundMode,
)
from npu_pypto.vf.function import vector_function

__all__ = [
    "DN",
    "DT_BF16",
    "DT_BOOL",
    "DT_FP4",
    "DT_FP4E1M2",
    "DT_FP4E2M1",
    "DT_FP8E4M3FN",
    "DT_FP8E5M2",
    "DT_FP8E8M0",
    "DT_FP16",
    "DT_FP32",
    "DT_HF4",
    "DT_HF8",
    "DT_INT4",
    "DT_INT8",
    "DT_INT16",
    "DT_INT32",
    "DT_INT64",
    "DT_UINT4",
    "DT_UINT8",
    "DT_UINT16",
    "DT_UINT32",
    "DT_UINT64",
    "DYNAMIC",
    "ND",
    "NN",
    "NZ",
    "STATIC",
    "ZN",
    "ZZ",
    "AccPhase",
    "AccToVecMode",
    "AtomicType",
    "BinType",
    "CacheLine",
    "CastLayout",
    "CompareMode",
    "CrossCoreSyncMode",
    "DataCopyMode",
    "DataType",
    "DcciDst",
    "DuplicatePos",
    "FillPadMode",
    "HistType",
    "IndexOrder",
    "LoadDist",
    "MaskPattern",
    "MaskWidth",
    "MemBarMode",
    "MemorySpace",
    "MergeMode",
    "PackPart",
    "PipeType",
    "Ptr",
    "QuantMode",
    "ReduceMode",
    "ReluPreMode",
    "RoundMode",
    "STPhase",
    "SaturateMode",
    "Scalar",
    "SqueezeMode",
    "StoreDist",
    "SyncAllMode",
    "SyncCoreType",
    "Tensor",
    "TensorLayout",
    "Tile",
    "TilePad",
    "TileType",
    "VFRoundMode",
    "Vf",
    "abs",
    "add",
    "add_relu",
    "add_relu_cast",
    "addc",
    "addptr",
    "adds",
    "and_",
    "argmax",
    "argmin",
    "axpy",
    "cast",
    "const",
    "constexpr",
    "dequant",
    "div",
    "divs",
    "dump_data",
    "eq",
    "exp",
    "expand_add",
    "expand_div",
    "expand_max",
    "expand_min",
    "expand_mul",
    "expand_sub",
    "expands",
    "fill_index",
    "fillpad",
    "fused_mul_add",
    "fused_mul_add_relu",
    "gather",
    "gatherb",
    "gathermask",
    "ge",
    "get_block_idx",
    "get_block_num",
    "get_spr",
    "get_subblock_idx",
    "get_subblock_num",
    "getval",
    "gt",
    "histogram",
    "inline",
    "insert",
    "jit",
    "le",
    "load",
    "load_tile",
    "log",
    "lt",
    "make_ptr",
    "make_tensor",
    "make_tile",
    "make_tile_group",
    "make_tuple",
    "matmul",
    "matmul_acc",
    "matmul_mx",
    "matmul_mx_acc",
    "max",
    "maximum",
    "min",
    "minimum",
    "move",
    "mrgsort",
    "mrgsort2",
    "mul",
    "mul_add_dst",
    "mul_cast",
    "muls",
    "mutex",
    "ne",
    "neg",
    "or_",
    "partadd",
    "partmax",
    "partmin",
    "partmul",
    "pipeline",
    "printf",
    "pto_assert",
    "quant",
    "range",
    "recip",
    "relu",
    "reset_mask",
    "rsqrt",
    "scatter",
    "section_cube",
    "section_vector",
    "select",
    "set_mask_count",
    "set_mask_norm",
    "set_stride",
    "set_validshape",
    "set_vec_mask",
    "setval",
    "shl",
    "shr",
    "simt",
    "sort32",
    "sqrt",
    "ssbuf_load",
    "ssbuf_store",
    "store",
    "store_tile",
    "struct",
    "struct_array",
    "sub",
    "sub_relu",
    "sub_relu_cast",
    "subs",
    "sum",
    "system",
    "transpose",
    "trap",
    "vector_function",
    "xor",
]

mutex = system

DYNAMIC = Size.DYNAMIC
STATIC = Size.STATIC

ND = TensorLayout.ND
DN = TensorLayout.DN
NZ = TensorLayout.NZ
ZN = TensorLayout.ZN
NN = TensorLayout.NN
ZZ = TensorLayout.ZZ

DT_BOOL = DataType.BOOL
DT_INT4 = DataType.INT4
DT_INT8 = DataType.INT8
DT_INT16 = DataType.INT16
DT_INT32 = DataType.INT32
DT_INT64 = DataType.INT64
DT_UINT4 = DataType.UINT4
DT_UINT8 = DataType.UINT8
DT_UINT16 = DataType.UINT16
DT_UINT32 = DataType.UINT32
DT_UINT64 = DataType.UINT64
DT_FP4 = DataType.FP4
DT_FP4E2M1 = DataType.FP4E2M1
DT_FP4E1M2 = DataType.FP4E1M2
DT_FP8E4M3FN = DataType.FP8E4M3FN
DT_FP8E5M2 = DataType.FP8E5M2
DT_FP8E8M0 = DataType.FP8E8M0
DT_FP16 = DataType.FP16
DT_BF16 = DataType.BF16
DT_FP32 = DataType.FP32
DT_HF4 = DataType.HF4
DT_HF8 = DataType.HF8
