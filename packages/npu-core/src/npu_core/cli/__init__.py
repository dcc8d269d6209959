"""The `npu` command."""

__all__ = ["main"]


def main() -> None:
    """Run `npu` on `sys.argv`."""
    from npu_core.cli import app

    app.main()
