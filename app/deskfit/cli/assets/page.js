// The map of the fleet. For a plan there are two, side by side.

// Past these, nodes are drawn as small squares, and a node's GPUs as one bar.
const MOST_CARDS = 150;
const MOST_PIPS = 16;

const dense = data.maps.some((map) => map.nodes.length > MOST_CARDS);
const nodeOf = new Map();
let profileIndex = 0;
let chosen = null;
let tabStop = null;

// Each node learns its map, its place in that map's columns, and what the plan does to it.
function gatherNodes() {
  data.maps.forEach((map, side) => map.nodes.forEach((node, index) => Object.assign(node, { side, index })));
  if (data.plan) {
    const [before, after] = data.maps.map((map) => new Map(map.nodes.map((node) => [node.name, node])));
    for (const name of data.plan.lost) data.maps[1].nodes.push({ ...before.get(name), side: 1, index: -1, mark: "lost" });
    for (const name of data.plan.drained) after.get(name).mark = "drained";
    for (const name of data.plan.added) after.get(name).mark = "new";
    data.plan.waves.forEach((names, wave) => names.forEach((name) => (before.get(name).wave = wave + 1)));
    for (const [name, node] of after) node.usedBefore = sum(before.get(name)?.gpus ?? [], (gpu) => gpu.used);
  }
  return data.maps.flatMap((map) => map.nodes);
}

// With no profile at all, the map shows just the GPUs.
function seatsOf(node) {
  const profile = data.maps[node.side].profiles[profileIndex];
  const at = node.index;
  return { free: profile?.freeOn[at] ?? 0, total: profile?.totalOn[at] ?? 0, why: profile?.reasons[profile.why[at]], name: profile?.name };
}

function pips(node) {
  if (node.count > MOST_PIPS) return filled(make("span", "pips many"), node.used, node.count);
  return make("span", "pips", ...Array.from({ length: node.count }, (_, at) => make("i", at >= node.used ? "" : at >= node.usedBefore ? "used gained" : "used")));
}

function addTile(node) {
  node.count = sum(node.gpus, (gpu) => gpu.count);
  node.used = node.mark === "lost" ? 0 : sum(node.gpus, (gpu) => Math.min(gpu.used, gpu.count));
  node.models = node.gpus.map((gpu) => gpu.model).join(", ") || "no GPU";
  node.words = [node.name, node.zone, node.models, ...node.gpus.map((gpu) => gpu.sharing)].join(" ").toLowerCase();
  node.tile = Object.assign(make("button"), { type: "button", tabIndex: -1 });
  if (dense) {
    filled(node.tile, node.used, node.count);
  } else {
    const shared = node.gpus.find((gpu) => ["time-slicing", "mps"].includes(gpu.sharing));
    const models = node.models.replace(/\b(NVIDIA|Tesla)-/gi, "") + (shared ? `, ${shared.sharing}` : "");
    node.seats = make("span", "seats");
    const tag = node.mark ?? (node.wave && `wave ${node.wave}`);
    const title = make("span", "title", make("b", "", node.name), tag ? make("span", `tag ${node.mark ?? ""}`, tag) : "");
    node.tile.append(title, make("small", "", models), pips(node), node.seats);
  }
  nodeOf.set(node.tile, node);
}

function makeZone(name, side, nodes) {
  // Like hardware stands together, and nodes with no GPU come last.
  nodes.sort((a, b) => !a.gpus.length - !b.gpus.length || (a.models > b.models) - (a.models < b.models) || (a.name > b.name) - (a.name < b.name));
  const tiles = make("div", "nodes");
  nodes.forEach((node) => tiles.append(node.tile));
  const figures = make("span", "soft");
  const when = data.plan ? [" before", data.plan.waves.length ? " during wave 1 (likely)" : " after (likely)"][side] : "";
  const heading = make("h2", "", name ?? "No zone label", when && make("span", "soft", when));
  return { name, nodes, figures, section: make("section", "zone", make("div", "", heading, figures), tiles, zoneLoss(name)) };
}

function makeZones() {
  const members = new Map();
  for (const node of everyNode) {
    if (!members.has(node.zone)) members.set(node.zone, data.maps.map(() => []));
    members.get(node.zone)[node.side].push(node);
  }
  const names = [...members.keys()].sort((a, b) => (a === null) - (b === null) || (a < b ? -1 : 1));
  return names.flatMap((name) => members.get(name).map((nodes, side) => makeZone(name, side, nodes)));
}

function seatsOn(node) {
  const { free, total } = seatsOf(node);
  return total ? `${free} of ${counted(total, "seat")} free` : node.cordoned ? "cordoned" : "no seats";
}

function showNode(node) {
  if (!node) {
    const hint = make("p", "soft", "Point at a node, or move through the map with the arrow keys.");
    return byId("node").replaceChildren(make("h2", "", "Node"), hint);
  }
  if (node.mark === "lost") return byId("node").replaceChildren(make("h2", "", node.name), make("p", "", "This plan takes it away."));
  const { total, why, name } = seatsOf(node);
  const gpus = node.gpus.map((gpu) => {
    const kind = [gpu.model, gpu.memory, gpu.sharing].filter(Boolean).join(", ");
    return make("p", "soft", `${kind}: ${gpu.count ? `${gpu.used} of ${gpu.count} in use` : "not offered yet"}`);
  });
  const seats = name ? make("p", "", `For ${name}: ${total ? seatsOn(node) : "no seats"}${why ? `. It ${why}` : ""}.`) : "";
  byId("node").replaceChildren(make("h2", "", node.name), ...gpus, seats);
}

function showProfile(index) {
  profileIndex = index;
  for (const node of everyNode) {
    const { free, total } = seatsOf(node);
    const state = free ? "open" : total ? "full" : "none";
    node.tile.className = `node ${state}${node.gpus.length || free ? "" : " plain"}${node.mark ? ` ${node.mark}` : ""}`;
    const label = [node.name, node.mark, node.models, `${node.used} of ${node.count} in use`, seatsOn(node)];
    node.tile.setAttribute("aria-label", label.filter(Boolean).join(", "));
    if (node.seats) node.seats.textContent = seatsOn(node);
  }
  for (const zone of zones) {
    const nodes = zone.nodes.filter((node) => node.mark !== "lost");
    const [used, count] = [sum(nodes, (node) => node.used), sum(nodes, (node) => node.count)];
    const room = counted(sum(nodes, (node) => seatsOf(node).free), "more desktop");
    zone.figures.textContent = `${counted(nodes.length, "node")} \u00b7 ${numbers.format(used)} of ${counted(count, "GPU unit")} in use \u00b7 room for ${room}`;
  }
  if (data.maps[0].profiles.length) showSummary(index);
  showNode(chosen);
  filter();
}

const visible = () => zones.flatMap((zone) => zone.nodes).filter((node) => !node.tile.hidden);

// The whole map is one stop for the Tab key.
function moveTabStop(node) {
  if (tabStop) tabStop.tile.tabIndex = -1;
  tabStop = node;
  if (node) node.tile.tabIndex = 0;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const onlyEligible = byId("eligible").checked;
  for (const node of everyNode) {
    node.tile.hidden = (onlyEligible && !seatsOf(node).total) || !words.every((word) => node.words.includes(word));
  }
  const shown = new Set(everyNode.filter((node) => !node.tile.hidden).map((node) => node.zone));
  for (const zone of zones) zone.section.hidden = !shown.has(zone.name);
  const left = visible();
  if (!tabStop || tabStop.tile.hidden) moveTabStop(left[0]);
  const [some, all] = [left, everyNode].map((nodes) => new Set(nodes.map((node) => node.name)).size);
  byId("shown").textContent = some < all ? `${numbers.format(some)} of ${counted(all, "node")}` : "";
}

function choose(event) {
  const node = nodeOf.get(event.target.closest(".node"));
  if (!node) return;
  chosen?.tile.removeAttribute("aria-current");
  chosen = node;
  node.tile.setAttribute("aria-current", "true");
  moveTabStop(node);
  showNode(node);
}

// The nearest tile in the next row that way, which may be in another zone.
function inNextRow(nodes, at, step) {
  const from = nodes[at].tile.getBoundingClientRect();
  let best = null;
  for (let index = at + step; nodes[index]; index += step) {
    const box = nodes[index].tile.getBoundingClientRect();
    if (box.top === from.top || nodes[index].side !== nodes[at].side) continue;
    if (best && box.top !== best.top) break;
    const offset = Math.abs(box.left - from.left);
    if (!best || offset < best.offset) best = { index, offset, top: box.top };
  }
  return best ? best.index : at;
}

function navigate(event) {
  const nodes = visible();
  const at = nodes.indexOf(nodeOf.get(event.target));
  const moves = {
    ArrowLeft: () => at - 1,
    ArrowRight: () => at + 1,
    ArrowUp: () => inNextRow(nodes, at, -1),
    ArrowDown: () => inNextRow(nodes, at, 1),
    Home: () => 0,
    End: () => nodes.length - 1,
  };
  if (at < 0 || !moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  nodes[moves[event.key]()]?.tile.focus();
}

const everyNode = gatherNodes();
everyNode.forEach(addTile);
const zones = makeZones();
const map = byId("map");
map.classList.toggle("dense", dense);
document.body.classList.toggle("plan", Boolean(data.plan));
zones.forEach((zone) => map.append(zone.section));
map.addEventListener("focusin", choose);
map.addEventListener("click", choose);
map.addEventListener("keydown", navigate);
map.addEventListener("mouseover", (event) => showNode(nodeOf.get(event.target.closest(".node")) ?? chosen));
map.addEventListener("mouseleave", () => showNode(chosen));
byId("search").addEventListener("input", filter);
byId("eligible").addEventListener("change", filter);
byId("profiles").append(...data.maps[0].profiles.map((_, index) => profileCard(index, showProfile)));
byId("about").textContent = [
  counted(data.maps[0].nodes.length, "node"),
  data.namespace && `seats for namespace ${data.namespace}`,
  data.takenAt && `as of ${data.takenAt}`,
  data.unchecked.length && `unchecked: ${data.unchecked.join(", ")}`,
].filter(Boolean).join(" \u00b7 ");
byId("summary").hidden = !data.maps[0].profiles.length;
if (data.plan) showAnswer(data.plan);
showPending();
showProfile(0);
