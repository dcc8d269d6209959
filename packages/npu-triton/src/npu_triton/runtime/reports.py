"""`triton.testing.perf_report`: runs a function over a grid of arguments, and gives a table. It draws no plots."""

from __future__ import annotations

import csv
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from npu_core.cli.tables import print_table


@dataclass
class Benchmark:
    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: Mapping[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: object = None


@dataclass
class Mark:
    fn: Callable[..., Any]
    benchmarks: Benchmark | Sequence[Benchmark]

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        frames = []
        for benchmark in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            headings = [*benchmark.x_names, *benchmark.line_names]
            rows = [self._row(benchmark, x, kwargs) for x in benchmark.x_vals]
            if diff_col and len(benchmark.line_names) == 2:
                headings, rows = [*headings, "Diff"], [[*row, row[-1] - row[-2]] for row in rows]
            cells = [[f"{x:.{save_precision}f}" if isinstance(x, float) else str(x) for x in row] for row in rows]
            if print_data:
                print(f"{benchmark.plot_name}, on the simulator and not on a chip:")
                print_table(headings, cells)
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{benchmark.plot_name}.csv").open("w", encoding="utf-8", newline="") as file:
                    csv.writer(file).writerows([headings, *cells])
            if return_df:
                frames.append(import_module("pandas").DataFrame(rows, columns=headings))
        if not return_df:
            return None
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames

    def _row(self, benchmark: Benchmark, x: Any, kwargs: Mapping[str, Any]) -> list[Any]:
        """One `x` stands for all names. Of a result with its least and greatest value, the first is kept."""
        values = x if isinstance(x, list | tuple) else [x] * len(benchmark.x_names)
        named = {**dict(zip(benchmark.x_names, values, strict=True)), **benchmark.args, **kwargs}
        results = (self.fn(**named, **{benchmark.line_arg: line}) for line in benchmark.line_vals)
        return [*values, *(result[0] if isinstance(result, list | tuple) else result for result in results)]


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    return lambda fn: Mark(fn, benchmarks)
