"""`tilelang.intrinsics`, as far as it makes layouts."""

from npu_tilelang_migrate.standin.layout import __getattr__ as __getattr__
