"""Turns the runtime's report of a failed launch into an error at the user's line."""

from __future__ import annotations

from npu_core import ir, plugins, settings
from npu_core.diagnostics import Related
from npu_core.errors import AICError, LaunchError, NpuError
from npu_core.pipeline import Artifact, wrapper
from npu_core.pipeline.wrapper import Cause

_HINTS = {
    "DIVISION_BY_ZERO": "check the divisor",
    "GM_OUT_OF_BOUNDS": "check the offsets, and clamp the valid shape of the last tile to what is left of the tensor",
    "TILE_OUT_OF_BOUNDS": "check the tile's address, and keep each index, offset and size within the tile",
    "DEADLOCK": "each wait needs one set with the same id, on every path through the kernel",
    "TIMEOUT": f"if the loop does end, raise {settings.KERNEL_TIMEOUT.variable}",
}


def explain(artifact: Artifact, report: str) -> NpuError:
    """The error for a report. That of a launch which an interrupt stopped is empty."""
    if not report:
        kernel = artifact.kernel
        message = f"an interrupt stopped kernel `{kernel.name}` before its end, so its outputs hold no result"
        return LaunchError(message, kind="INTERRUPTED", hint="launch it again", location=kernel.location)
    error = error_of(artifact, report)
    if artifact.options.wrapper:
        on_host = Cause.WORKSPACE if error.diagnostic.kind == "OUT_OF_MEMORY" else Cause.TILING
        wrapper.execution_failed(artifact, Cause.LAUNCH if isinstance(error, AICError) else on_host, error)
    plugins.manager().hook.npu_diagnostic(diagnostic=error.diagnostic)
    return error


def error_of(artifact: Artifact, report: str) -> NpuError:
    """The error for a report that is not empty. Unlike `explain`, it tells no plugin."""
    kernel, sites = artifact.kernel, artifact.sources.sites
    # Only a deadlock has several rows, and the message of any other fault may be the user's, of several lines.
    lines = report.removesuffix("\n").split("\n", -1 if report.startswith("DEADLOCK") else 0)
    rows = [line.split("\t", 4) for line in lines]
    kind, core, index, pc, message = rows[0]
    site = sites[int(index)] if int(index) >= 0 else None
    location = (site and site.location) or kernel.location
    if core == "host":
        return LaunchError(f"kernel `{kernel.name}` cannot be launched: {message}", kind=kind, location=location)
    waiting: dict[str, list[str]] = {}
    for _, other, at, _, what in rows[1:]:
        waiting.setdefault(at, []).append(f"{other} {what}")
    related = [Related("; ".join(who), place) for at, who in waiting.items() if (place := sites[int(at)].location)]
    pipe = "" if site is None else site.pipe.value
    where = f"kernel `{kernel.name}`, {core}" + (f", pipe {pipe}" if pipe else "")
    # An instruction that exists to stop a launch can bring its own hint.
    attributes = dict(site.statement.attributes) if site and isinstance(site.statement, ir.Call) else {}
    hint = artifact.options.hint_for(kind) or _HINTS.get(kind) or str(attributes.get("hint", ""))
    error = AICError(f"AIC Error in {where}: {message}", kind=kind, hint=hint, location=location, related=related)
    error.kernel, error.core, error.pipe, error.pc = kernel.name, core, pipe, int(pc) if int(pc) >= 0 else None
    error.artifact = artifact
    return error
