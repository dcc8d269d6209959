"""`pl.softsign`."""

from npu_pypto.extending import Emitter, as_tile, intrinsic, issue


@intrinsic
def softsign(emitter: Emitter, out: object, src: object) -> None:
    """`out = src / (|src| + 1)`."""
    tiles = [as_tile(out, "out"), as_tile(src, "src")]
    issue(emitter, "softsign", [tile.window(emitter) for tile in tiles], tiles)
