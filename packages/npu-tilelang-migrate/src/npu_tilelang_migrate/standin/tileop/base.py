"""`tilelang.tileop.base`."""

from npu_tilelang_migrate.reader.names import Name

GemmWarpPolicy = Name("GemmWarpPolicy")
