// All that is known of the chosen operator.

function factList(facts) {
  return html(
    "dl",
    {},
    facts.map(([term, text]) => text && [html("dt", {}, term), html("dd", {}, text)]),
  );
}

function pipeUse({ pipes }) {
  const row = ([pipe, share]) => [
    html("b", {}, pipe),
    html("small", {}, PIPES.get(pipe)),
    bar([[pipeClass(pipe), share]]),
    html("span", { class: "number" }, percent(share)),
  ];
  const order = [...PIPES.keys()];
  const rows = [...pipes].sort(([a], [b]) => order.indexOf(a) - order.indexOf(b)).map(row);
  return [
    html("h4", {}, "Modelled use of the pipes ", html("small", {}, "on the busiest core")),
    html("div", { class: "pipes" }, rows),
  ];
}

function callersCard(run, operator) {
  const rows = run.lines.flatMap((line) =>
    line.calls.filter(([label]) => label === operator.label).map(([, count]) => ({ ...line, count })),
  );
  const columns = [
    { title: "Line", kind: "name", cell: lineName },
    { title: "Calls", kind: "number", cell: (row) => row.count.toLocaleString("en") },
    { title: "Modelled time", kind: "number", cell: (row) => time(row.count * operator.modelled_us) },
  ];
  const hint =
    operator.estimate === "roofline"
      ? "The cycle model does not see inside this operator, so it has no timeline and no memory map."
      : "Only the slowest kernels have their details here. profile.json has this one's.";
  return card(
    "Called from",
    hint,
    table(
      columns,
      rows.sort((a, b) => b.count - a.count),
    ),
  );
}

function timeParts({ estimate, kernel, modelled_us, least_memory_us, least_arithmetic_us }) {
  const work = Math.max(least_memory_us, least_arithmetic_us);
  return estimate === "roofline" ? `launch ${time(modelled_us - work)}, work ${time(work)}` : kernel?.time_parts;
}

// `beside` is a card that would leave a gap in the overview.
function drawDetails(parent, run, operator, beside) {
  const { kernel, unchecked } = operator;
  const facts = [
    ["Full name", operator.label.startsWith(operator.name) ? "" : operator.name],
    ["Arguments", operator.arguments],
    ["Modelled time", time(operator.modelled_us)],
    ["Its parts", timeParts(operator)],
    ["Bound by", bottleneck(operator.modelled_bottleneck)],
    [
      "Least time",
      `${time(operator.least_memory_us)} for its bytes, ${time(operator.least_arithmetic_us)} for its arithmetic`,
    ],
    ...(kernel ? Object.entries(kernel.facts) : [["GM", `${bytes(operator.gm_bytes)}, if each tensor moves once`]]),
  ];
  const warning =
    unchecked.length > 0 &&
    html(
      "p",
      { class: "warning" },
      `This launch leaves the range in which the model was checked against chips: ${unchecked.join("; ")}.`,
    );
  const figures = html(
    "div",
    { class: "card" },
    html("h3", {}, "One call"),
    factList(facts),
    kernel && pipeUse(kernel),
  );
  show(
    parent,
    html("h2", {}, html("code", {}, operator.label), estimateBadge(operator)),
    warning,
    html("div", { class: "pair" }, figures, kernel ? sourceCard(kernel) : callersCard(run, operator), beside),
    kernel && [timelineCard(kernel), memoryCard(kernel)],
  );
}
