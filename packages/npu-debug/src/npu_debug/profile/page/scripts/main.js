// Reads the data, draws the totals, and joins the parts of the page through the operator that is chosen.

function figure(title, value, ...below) {
  return html("div", { class: "card" }, html("h3", {}, title), html("div", { class: "figure" }, value), below);
}

function totalsOf(run) {
  const hint = (...text) => html("p", { class: "hint" }, text);
  const byEstimate = ["cycle model", "roofline"]
    .map((estimate) => [estimate, total(run.operators, (one) => (one.estimate === estimate ? one.total_us : 0))])
    .filter(([, microseconds]) => microseconds);
  const calls = total(run.operators, (one) => one.count);
  const moved = total(run.operators, (one) => one.gm_bytes * one.count);
  const fallenBack = total(run.fallbacks, (group) => total(group.calls, ([, count]) => count));
  const fallbackShare = total(run.fallbacks, (group) => group.total_us) / run.modelled_us;
  const memoryShare = run.peak_memory_bytes / run.chip.gm_bytes;
  const unchecked = total(run.operators, (one) => (one.unchecked.length ? one.total_us : 0)) / run.modelled_us;
  return [
    figure(
      `Modelled time on ${run.chip.name}`,
      [
        time(run.modelled_us),
        run.comparison && html("small", {}, " ", verdict(run.comparison.total), " against the earlier run"),
      ],
      bar(byEstimate.map(([estimate, microseconds]) => [estimateClass(estimate), microseconds / run.modelled_us])),
      hint(
        byEstimate.map(([estimate, microseconds]) =>
          swatch(estimateClass(estimate), `${estimate} ${time(microseconds)}`),
        ),
      ),
      unchecked > 0 &&
        hint(html("span", { class: "flag" }, "!"), ` ${percent(unchecked)} is outside the model's checked range`),
    ),
    figure(
      "Peak device memory",
      bytes(run.peak_memory_bytes),
      bar([["neutral", memoryShare]]),
      hint(`${percent(memoryShare)} of the chip's ${bytes(run.chip.gm_bytes)}`),
    ),
    figure(
      "Work",
      plural(calls, "call"),
      hint(`of ${plural(run.operators.length, "operator")}, moving ${bytes(moved)}`),
    ),
    fallenBack > 0 &&
      figure("Fell back to eager", plural(fallenBack, "call"), hint(`${percent(fallbackShare)} of the modelled time`)),
  ];
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
}

function main() {
  const part = (id) => document.getElementById(id);
  const run = JSON.parse(part("data").textContent);
  const roofline = part("roofline");
  // Beside a short table, the roofline would leave a gap.
  const isShort = run.operators.length <= 3 && !run.comparison;
  const selection = {
    operator: null,
    listeners: [() => drawDetails(part("details"), run, selection.operator, isShort && roofline)],
    choose(operator) {
      selection.operator = operator;
      for (const listener of selection.listeners) listener();
    },
  };
  document.title = `npu profile ${run.title}`;
  part("theme").addEventListener("click", switchTheme);
  show(part("command"), run.title);
  show(part("totals"), totalsOf(run));
  show(part("caveats"), run.caveats.join(" "));
  drawBreakdown(part("breakdown"), run, selection);
  drawRoofline(roofline, run, selection);
  selection.choose(run.operators[0]);
}

main();
