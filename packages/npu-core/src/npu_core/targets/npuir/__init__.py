"""The target `npuir`: HIVM MLIR, for Huawei's compiler AscendNPU IR."""

TARGET = "npuir"
