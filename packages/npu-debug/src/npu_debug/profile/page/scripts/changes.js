// The comparison with an earlier run.

function verdict({ before, after, gained_us }) {
  const ratio = before?.modelled_us && after ? gained_us / before.modelled_us : null;
  const text = ratio === null ? (after ? "new" : "gone") : `${ratio < 0 ? "−" : "+"}${percent(Math.abs(ratio))}`;
  if (ratio === 0) return "same";
  return html("span", { class: gained_us > 0 ? "slower" : "faster" }, text);
}

function changesView({ source, notes, total: whole, operators, modules }) {
  const both = (figure, format) => (row) =>
    [row.before, row.after].map((side) => (side ? format(side[figure]) : "none")).join(" → ");
  const columns = [
    { title: "What has changed", kind: "name tree", cell: operatorName },
    { title: "Calls", kind: "number", cell: both("calls", String) },
    { title: "GM bytes", kind: "number", cell: both("gm_bytes", bytes) },
    { title: "Modelled time", kind: "number", cell: both("modelled_us", time) },
    { title: "Change", kind: "number", key: (row) => row.gained_us, cell: verdict },
  ];
  const byOperator = { ...whole, name: "Total, by operator", rows: operators };
  const rows = modules.length ? [{ ...whole, name: "Total, by module", rows: modules }, byOperator] : [byOperator];
  return html(
    "div",
    {},
    html(
      "p",
      { class: "hint" },
      "Against ",
      html("code", {}, source),
      operators.length ? "" : ". No operator has changed.",
    ),
    notes.map((note) => html("p", { class: "warning" }, note)),
    table(columns, rows, { children: (row) => row.rows ?? [], open: [byOperator] }),
  );
}
