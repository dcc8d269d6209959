"""`python -m npu_core` is the `npu` command."""

from npu_core.cli import main

if __name__ == "__main__":
    main()
