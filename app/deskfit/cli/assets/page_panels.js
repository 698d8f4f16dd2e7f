"use strict";

// What stands around the map: the answer to a plan, the profiles' figures, and lists of pods.

const MOST_LISTED = 200;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const numbers = new Intl.NumberFormat("en");
const counted = (count, noun) => `${numbers.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
// A profile's figures in each map: one for capacity, two for a plan.
const figuresOf = (index) => data.maps.map((map) => map.profiles[index]);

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

function table(headings, rows) {
  if (!rows.length) return "";
  const head = (scope, ...children) => Object.assign(make("th", "", ...children), { scope });
  const cell = (value) => make("td", "", typeof value === "number" ? numbers.format(value) : value);
  const body = rows.slice(0, MOST_LISTED).map(([title, ...cells]) => make("tr", "", head("row", ...title), ...cells.map(cell)));
  const top = make("tr", "", ...headings.map((title) => head("col", title)));
  return make("table", "", make("thead", "", top), make("tbody", "", ...body));
}

function podList(pods) {
  const items = pods.slice(0, MOST_LISTED).map((pod) => {
    const about = [pod.profile, pod.node && `on ${pod.node}`].filter(Boolean).join(", ");
    const outcome = pod.node && pod.outcome ? make("span", `tag ${pod.outcome}`, pod.outcome) : "";
    return make("li", "", outcome, make("b", "", `${pod.namespace}/${pod.name}`), ` (${about || "no profile"})`, make("small", "", pod.reason));
  });
  if (pods.length > MOST_LISTED) items.push(make("li", "soft", `and ${numbers.format(pods.length - MOST_LISTED)} more`));
  return make("ul", "pods", ...items);
}

function profileCard(index, choose) {
  const [first, last] = [figuresOf(index)[0], figuresOf(index).at(-1)];
  const radio = Object.assign(make("input"), { type: "radio", name: "profile", value: first.name, checked: !index });
  radio.addEventListener("change", () => choose(index));
  const earlier = data.plan ? make("span", "soft", `${numbers.format(first.free)} \u2192 `) : "";
  const free = make("strong", "", numbers.format(last.free));
  const figures = make("span", "", earlier, free, make("small", "", ` of ${counted(last.total, "seat")} free`));
  const pending = last.pending ? make("span", "tag stranded", `${numbers.format(last.pending)} Pending`) : "";
  const title = make("span", "title", make("b", "", first.name), pending);
  return make("label", "profile", radio, title, figures, filled(make("span", "bar"), last.free, last.total));
}

function shareTable(heading, field, figures) {
  const names = [...new Set(figures.flatMap((one) => one[field].map((share) => share.name)))];
  const rows = names.map((name) => {
    const shares = figures.map((one) => one[field].find((share) => share.name === name) ?? { free: 0, total: 0 });
    return [[name ?? "No label"], ...(data.plan ? shares.map((share) => share.free) : [shares[0].free, shares[0].total])];
  });
  return table([heading, ...(data.plan ? ["Before", "After"] : ["Free", "Total"])], rows);
}

function lossTable(profile) {
  const rows = [["Node", profile.worstNode], ["Zone", profile.worstZone]].filter(([, loss]) => loss).map(([what, loss]) => {
    const stranded = loss.stranded ? `, ${numbers.format(loss.stranded)} stranded` : "";
    return [[`${what} ${loss.name}`, make("small", "", `${counted(loss.displaced, "desktop")} displaced${stranded}`)], loss.free, loss.total];
  });
  return table(["After the worst loss", "Free", "Total"], rows);
}

function showSummary(index) {
  const figures = figuresOf(index);
  const profile = figures.at(-1);
  const needs = Object.entries(profile.requests).map(([name, amount]) => `${amount} ${name}`);
  const desktops = `${counted(profile.running, "desktop")} running${profile.pending ? `, ${profile.pending} pending` : ""}`;
  const queued = profile.queued.length ? make("p", "note", `${numbers.format(profile.queued.length)} queued; next is ${profile.queued[0]}`) : "";
  const tiers = profile.choices.length > 1 ? profile.choices.map((one) => [[one.description], one.free, one.total]) : [];
  byId("summary").replaceChildren(
    make("h2", "", `Profile ${profile.name}`),
    make("p", "soft", `${data.plan ? "Afterwards, likely " : ""}${desktops}. Each takes ${needs.join(", ") || "only a pod slot"}.`),
    queued,
    ...profile.notes.map((note) => make("p", "note", note)),
    table(["By choice of GPU", "Free", "Total"], tiers),
    shareTable(data.plan ? "Free seats by zone" : "By zone", "zones", figures),
    shareTable("By GPU model", "models", figures),
    lossTable(profile),
  );
}

// For all profiles together, as their desktops compete for what is left.
function zoneLoss(zone) {
  const losses = data.maps[0].profiles.flatMap((profile) =>
    profile.zoneLosses.filter((loss) => loss.name === zone).map((loss) => ({ ...loss, profile: profile.name })));
  if (!losses.length) return "";
  const displaced = `If this zone is lost: ${counted(sum(losses, (loss) => loss.displaced), "desktop")} displaced`;
  const stranded = Math.max(losses[0].strandedInAll, sum(losses, (loss) => loss.stranded));
  if (!stranded) return make("p", "loss soft", `${displaced}, none sure to be stranded`);
  const named = losses.flatMap((loss) => loss.desktops.map((pod) => ({ ...pod, profile: loss.profile })));
  const rest = stranded - named.length;
  const unnamed = rest ? make("p", "soft", `The other zones lack ${counted(rest, named.length ? "further seat" : "seat")}; who goes without depends on the order.`) : "";
  const summary = make("summary", "", `${displaced}, at least ${numbers.format(stranded)} stranded`);
  return Object.assign(make("details", "loss", summary, podList(named), unnamed), { open: named.length <= 3 });
}

function showPending() {
  if (!data.pending.length) return;
  const title = data.plan ? `${counted(data.pending.length, "pod")} Pending already` : counted(data.pending.length, "Pending desktop");
  byId("pending").replaceChildren(make("h2", "", title), podList(data.pending));
  byId("pending").hidden = false;
}

function showAnswer(plan) {
  const rows = plan.wanted.map(([name, count, placed, likely, remark]) => [[name, make("small", "", remark)], count, placed, likely]);
  const text = make("div", "", make("h2", "", make("span", "", `${plan.title}: `), plan.text), ...plan.lines.map((line) => make("p", "", line)));
  const details = make("div", "", table(["", "Wanted", "Placed", "Likely"], rows), plan.troubled.length ? podList(plan.troubled) : "");
  byId("answer").replaceChildren(text, details);
  byId("answer").classList.add(plan.verdict);
  byId("answer").hidden = false;
}
