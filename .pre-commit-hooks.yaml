- id: npu-lint
  name: npu lint
  description: Check TileLang NPU kernels, in an environment that pre-commit makes.
  entry: npu lint
  language: python
  additional_dependencies: [".[tilelang]"]
  types: [python]
  require_serial: true

- id: npu-lint-installed
  name: npu lint
  description: Check TileLang NPU kernels with the `npu` on the PATH, and so with the rules of its plugins.
  entry: npu lint
  language: system
  types: [python]
  require_serial: true
