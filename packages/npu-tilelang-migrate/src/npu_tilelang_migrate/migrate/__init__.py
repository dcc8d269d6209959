"""`npu migrate`: a compiler from the GPU dialect to the source of an npuir kernel. docs/migrate.md has its stages."""
