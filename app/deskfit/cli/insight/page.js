"use strict";

// Past these, nodes are drawn as small squares, and a node's GPUs as one bar.
const MOST_CARDS = 150;
const MOST_PIPS = 16;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const dense = data.nodes.length > MOST_CARDS;
const numbers = new Intl.NumberFormat("en");
const counted = (count, noun) => `${numbers.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
const nodeOf = new Map();
let profile = data.profiles[0];
let chosen = null;
let tabStop = null;

// Children that are strings become text nodes, so nothing from the cluster is ever read as markup.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function filled(element, part, whole) {
  element.style.setProperty("--part", `${whole ? Math.min(100, (100 * part) / whole) : 0}%`);
  return element;
}

function profileCard(one) {
  const radio = Object.assign(make("input"), { type: "radio", name: "profile", value: one.name, checked: one === profile });
  radio.addEventListener("change", () => {
    profile = one;
    showProfile();
  });
  const free = make("strong", "", numbers.format(one.free));
  const figures = make("span", "", free, make("small", "", ` of ${counted(one.total, "seat")} free`));
  return make("label", "profile", radio, make("b", "", one.name), figures, filled(make("span", "bar"), one.free, one.total));
}

function pips(node) {
  if (node.count > MOST_PIPS) return filled(make("span", "pips many"), node.used, node.count);
  return make("span", "pips", ...Array.from({ length: node.count }, (_, at) => make("i", at < node.used ? "used" : "")));
}

function addTile(node, index) {
  node.index = index;
  node.count = sum(node.gpus, (gpu) => gpu.count);
  node.used = sum(node.gpus, (gpu) => Math.min(gpu.used, gpu.count));
  node.models = node.gpus.map((gpu) => gpu.model).join(", ") || "no GPU";
  node.words = [node.name, node.zone, node.models, ...node.gpus.map((gpu) => gpu.sharing)].join(" ").toLowerCase();
  node.tile = Object.assign(make("button"), { type: "button", tabIndex: -1 });
  if (dense) {
    filled(node.tile, node.used, node.count);
  } else {
    const shared = node.gpus.find((gpu) => ["time-slicing", "mps"].includes(gpu.sharing));
    const models = node.models.replace(/\b(NVIDIA|Tesla)-/gi, "") + (shared ? `, ${shared.sharing}` : "");
    node.seats = make("span", "seats");
    node.tile.append(make("b", "", node.name), make("small", "", models), pips(node), node.seats);
  }
  nodeOf.set(node.tile, node);
}

function makeZones() {
  const members = new Map();
  for (const node of data.nodes) {
    if (!members.has(node.zone)) members.set(node.zone, []);
    members.get(node.zone).push(node);
  }
  const names = [...members.keys()].sort((a, b) => (a === null) - (b === null) || (a < b ? -1 : 1));
  return names.map((name) => {
    // Like hardware stands together, and nodes with no GPU come last.
    const nodes = members.get(name).sort((a, b) => !a.gpus.length - !b.gpus.length || (a.models > b.models) - (a.models < b.models));
    const tiles = make("div", "nodes");
    nodes.forEach((node) => tiles.append(node.tile));
    const figures = make("span", "soft");
    const section = make("section", "zone", make("div", "", make("h2", "", name ?? "No zone label"), figures), tiles);
    return { nodes, figures, section };
  });
}

function seatsOn(node) {
  const [free, total] = [profile.freeOn[node.index], profile.totalOn[node.index]];
  return total ? `${free} of ${counted(total, "seat")} free` : node.cordoned ? "cordoned" : "no seats";
}

function table(heading, rows) {
  if (!rows.length) return "";
  const head = (scope, ...children) => Object.assign(make("th", "", ...children), { scope });
  const cell = (count) => make("td", "", numbers.format(count));
  const body = rows.map(([title, row]) => make("tr", "", head("row", ...title), cell(row.free), cell(row.total)));
  const top = make("tr", "", ...[heading, "Free", "Total"].map((title) => head("col", title)));
  return make("table", "", make("thead", "", top), make("tbody", "", ...body));
}

function showSummary() {
  const shares = (all) => all.map((share) => [[share.name ?? "No label"], share]);
  const losses = [["Node", profile.worstNode], ["Zone", profile.worstZone]]
    .filter(([, loss]) => loss)
    .map(([what, loss]) => [[`${what} ${loss.name}`, make("small", "", `${counted(loss.displaced, "desktop")} displaced`)], loss]);
  const needs = Object.entries(profile.requests).map(([name, amount]) => `${amount} ${name}`);
  const desktops = `${counted(profile.running, "desktop")} running${profile.pending ? `, ${profile.pending} pending` : ""}`;
  byId("summary").replaceChildren(
    make("h2", "", `Profile ${profile.name}`),
    make("p", "soft", `${desktops}. Each takes ${needs.join(", ") || "only a pod slot"}.`),
    ...profile.notes.map((note) => make("p", "note", note)),
    table("By zone", shares(profile.zones)),
    table("By GPU model", shares(profile.models)),
    table("After the worst loss", losses),
  );
}

function showNode(node) {
  if (!node) {
    const hint = make("p", "soft", "Point at a node, or move through the map with the arrow keys.");
    return byId("node").replaceChildren(make("h2", "", "Node"), hint);
  }
  const why = profile.reasons[profile.why[node.index]];
  const gpus = node.gpus.map((gpu) => {
    const kind = [gpu.model, gpu.memory, gpu.sharing].filter(Boolean).join(", ");
    return make("p", "soft", `${kind}: ${gpu.count ? `${gpu.used} of ${gpu.count} in use` : "not offered yet"}`);
  });
  const seats = make("p", "", `For ${profile.name}: ${profile.totalOn[node.index] ? seatsOn(node) : "no seats"}${why ? `. It ${why}` : ""}.`);
  byId("node").replaceChildren(make("h2", "", node.name), ...gpus, seats);
}

function showProfile() {
  for (const node of data.nodes) {
    const state = profile.freeOn[node.index] ? "open" : profile.totalOn[node.index] ? "full" : "none";
    node.tile.className = `node ${state}${node.gpus.length || state === "open" ? "" : " plain"}`;
    node.tile.setAttribute("aria-label", `${node.name}, ${node.models}, ${node.used} of ${node.count} in use, ${seatsOn(node)}`);
    if (node.seats) node.seats.textContent = seatsOn(node);
  }
  for (const { nodes, figures } of zones) {
    const [used, count] = [sum(nodes, (node) => node.used), sum(nodes, (node) => node.count)];
    const room = counted(sum(nodes, (node) => profile.freeOn[node.index]), "more desktop");
    figures.textContent = `${counted(nodes.length, "node")} \u00b7 ${numbers.format(used)} of ${counted(count, "GPU unit")} in use \u00b7 room for ${room}`;
  }
  showSummary();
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
  for (const node of data.nodes) {
    node.tile.hidden = (onlyEligible && !profile.totalOn[node.index]) || !words.every((word) => node.words.includes(word));
  }
  for (const zone of zones) zone.section.hidden = zone.nodes.every((node) => node.tile.hidden);
  const left = visible();
  if (!tabStop || tabStop.tile.hidden) moveTabStop(left[0]);
  const all = counted(data.nodes.length, "node");
  byId("shown").textContent = left.length < data.nodes.length ? `${numbers.format(left.length)} of ${all}` : "";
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
    if (box.top === from.top) continue;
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

data.nodes.forEach(addTile);
const zones = makeZones();
const map = byId("map");
map.classList.toggle("dense", dense);
zones.forEach((zone) => map.append(zone.section));
map.addEventListener("focusin", choose);
map.addEventListener("click", choose);
map.addEventListener("keydown", navigate);
map.addEventListener("mouseover", (event) => showNode(nodeOf.get(event.target.closest(".node")) ?? chosen));
map.addEventListener("mouseleave", () => showNode(chosen));
byId("search").addEventListener("input", filter);
byId("eligible").addEventListener("change", filter);
byId("profiles").append(...data.profiles.map(profileCard));
byId("about").textContent = [
  counted(data.nodes.length, "node"),
  data.namespace && `seats for namespace ${data.namespace}`,
  data.takenAt && `as of ${data.takenAt}`,
  data.unchecked.length && `unchecked: ${data.unchecked.join(", ")}`,
].filter(Boolean).join(" \u00b7 ");
showProfile();
