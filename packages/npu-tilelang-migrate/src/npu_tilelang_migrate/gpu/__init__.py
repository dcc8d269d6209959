from npu_tilelang_migrate.language.names import Vocabulary

NAMES = Vocabulary()
