// Where the time goes: by operator, by module and by line, and what fell back.

function estimateBadge({ estimate, unchecked }) {
  const tip = () => ["Outside the range in which the model was checked", ...unchecked];
  return [swatch(estimateClass(estimate), estimate), unchecked.length > 0 && html("span", { class: "flag", tip }, "!")];
}

// Where room is short the arguments give way first, then the name, and never the number that tells it from others.
function operatorName({ name, label = name, arguments: given }) {
  const [, stem, number] = label.match(/^(.*?)( #\d+)?$/s);
  const parts = [html("code", {}, stem), number && html("code", { class: "whole" }, number), html("small", {}, given)];
  return html("span", { class: "operator", tip: () => [name, given] }, parts);
}

function timeColumns(run, rows, colours) {
  const longest = rows.reduce((most, row) => Math.max(most, row.total_us), 0) || 1;
  const parts = (row) => colours(row).map(([colour, microseconds]) => [colour, microseconds / longest]);
  return [
    { title: "Calls", kind: "number", key: (row) => row.count, cell: (row) => row.count.toLocaleString("en") },
    { title: "Modelled time", kind: "number", key: (row) => row.total_us, cell: (row) => time(row.total_us) },
    { title: "Share", kind: "share", cell: (row) => [bar(parts(row)), percent(row.total_us / run.modelled_us)] },
  ];
}

function operatorsView(run, selection) {
  const columns = [
    { title: "Operator", kind: "name", key: (row) => row.label, cell: operatorName },
    { title: "Estimate", key: (row) => row.estimate, cell: estimateBadge },
    { title: "Bound by", key: (row) => row.modelled_bottleneck, cell: boundBy },
    ...timeColumns(run, run.operators, (row) => [[estimateClass(row.estimate), row.total_us]]),
  ];
  const choose = (row) => () => selection.choose(row);
  return table(columns, run.operators, { choose, isChosen: (row) => row === selection.operator });
}

function boundBy({ modelled_bottleneck: name }) {
  return html("span", { tip: () => [bottleneck(name)] }, name);
}

// A group unfolds into the groups in its `parts`, and into the operators in its `own` calls.
function groupsView(run, selection, title, groups, name, open = []) {
  const byLabel = new Map(run.operators.map((operator) => [operator.label, operator]));
  const leaves = (calls) =>
    calls.map(([label, count]) => ({
      operator: byLabel.get(label),
      count,
      total_us: count * byLabel.get(label).modelled_us,
    }));
  const prepare = (group) => {
    group.count = total(group.calls, ([, count]) => count);
    group.leaves = leaves(group.calls);
    group.rows = [...(group.parts ?? []).map(prepare), ...leaves(group.own ?? group.calls)];
    group.rows.sort((a, b) => b.total_us - a.total_us);
    return group;
  };
  const colours = (row) =>
    ["cycle model", "roofline"].map((estimate) => [
      estimateClass(estimate),
      total(row.leaves ?? [row], (leaf) => (leaf.operator.estimate === estimate ? leaf.total_us : 0)),
    ]);
  const backward = (row) => (row.backward_us ? time(row.backward_us) : "");
  const columns = [
    { title, kind: "name tree", cell: (row) => (row.operator ? operatorName(row.operator) : name(row)) },
    ...timeColumns(run, groups, colours),
  ];
  if (groups.some(backward)) columns.push({ title: "Of it backward", kind: "number", cell: backward });
  return table(columns, groups.map(prepare), {
    open,
    children: (row) => row.rows ?? [],
    choose: (row) => () => selection.choose(row.operator),
    isChosen: (row) => row.operator === selection.operator,
  });
}

const isLayer = ({ path }) => /^\d+$/.test(path.at(-1));

function modulesView(run, selection) {
  const top = { parts: [], own: new Map() };
  const ancestors = [top];
  const modules = run.modules.map((module) => ({ ...module, parts: [], own: new Map(module.calls) }));
  for (const module of modules) {
    // Each module comes before its children, so the latest one on the level above is its parent.
    const parent = ancestors[module.path.length - 1];
    ancestors[module.path.length] = module;
    parent.parts.push(module);
    for (const [label, count] of module.calls) parent.own.set(label, parent.own.get(label) - count);
  }
  for (const module of modules) module.own = [...module.own].filter(([, count]) => count > 0);
  // The outermost modules start unfolded, and so does the way down to the first of a model's layers.
  const open = top.parts.filter((module) => module.parts.length);
  for (let module = open[0]; module?.parts.length && !isLayer(module); module = module.parts[0]) open.push(module);
  const name = (module) =>
    html("b", { tip: () => [module.path.join(".")] }, module.path.slice(isLayer(module) ? -2 : -1).join("."));
  return groupsView(run, selection, "Module", top.parts, name, open);
}

function lineName({ place, text }) {
  return html("span", { tip: () => [place, text] }, html("b", {}, withoutFolders(place)), " ", html("code", {}, text));
}

function fallbackName(row) {
  return [html("b", {}, row.name), html("div", { class: "reason" }, `Because ${row.reason}.`), lineName(row)];
}

function drawBreakdown(parent, run, selection) {
  const hasModules = run.modules.length > 1 || !run.modules[0].path[0].startsWith("(");
  const views = [
    ["Operators", () => operatorsView(run, selection)],
    hasModules && ["Modules", () => modulesView(run, selection)],
    ["Lines", () => groupsView(run, selection, "Line", run.lines, lineName)],
    run.fallbacks.length > 0 && [
      "Fallbacks",
      () => groupsView(run, selection, "Ran eagerly", run.fallbacks, fallbackName),
    ],
    run.comparison && ["Changes", () => changesView(run.comparison)],
  ].filter(Boolean);
  const panel = html("div", { role: "tabpanel" });
  const tabs = views.map(([title, view]) => {
    const click = () => {
      for (const other of tabs) other.setAttribute("aria-selected", other === tab);
      show(panel, view());
    };
    const tab = html("button", { role: "tab", click }, title);
    return tab;
  });
  const hint = html("span", { class: "hint" }, "Choose an operator to see its details below.");
  show(parent, html("div", { class: "tabs", role: "tablist" }, tabs, hint), panel);
  selection.listeners.push(() => panel.firstChild.redraw?.());
  tabs.at(run.comparison ? -1 : 0).click();
}
