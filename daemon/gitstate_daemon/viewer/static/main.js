// Starts the page, and shows what its address names.
import { here, remembered } from "./address.js";
import { h, svg, visible } from "./dom.js";
import { RunPage } from "./frame.js";
import { helpDialog, listenToKeys } from "./keys.js";
import { RunsPage } from "./runs.js";
import { source } from "./source.js";
import { badge, moment } from "./words.js";

const root = document.documentElement;
const help = helpDialog();
let currentPage = { element: h("main"), run: null };

function switchTheme() {
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  root.dataset.theme = remembered("theme", isDark ? "light" : "dark");
}

function topBar() {
  const dots = [[4, 3], [4, 13], [12, 5]].map(([cx, cy]) => svg("circle", { cx, cy, r: 1.6 }));
  const logo = svg("svg", { viewBox: "0 0 16 16" }, svg("path", { d: "M4 3v10M4 12c0-4 8-2 8-6", fill: "none" }), dots);
  return h(
    "header.top",
    h("a.brand", { href: "#" }, logo, "gitstate"),
    source.isReport ? h("span.dim", `Report of ${moment(source.data.made)}`) : h("a.dim", { href: "#" }, "All runs"),
    h("span.spacer"),
    h("span.when-live", badge("live", "status.done")),
    h("span.when-offline", badge("disconnected", "status.failed")),
    h("span.when-locked", badge("locked", "status.failed")),
    h("button.small", { onclick: switchTheme }, "Theme"),
    h("button.small", { onclick: () => help.showModal() }, "Keys"),
  );
}

function showPlace() {
  const hasNewToken = !source.isReport && source.takeToken();
  const place = source.isReport ? { ...here(), run: source.data.summary.name } : here();
  if (hasNewToken || place.run !== currentPage.run) {
    const page = place.run === undefined ? new RunsPage() : new RunPage(place.run);
    currentPage.element.replaceWith(page.element);
    currentPage = page;
    document.title = place.run === undefined ? "gitstate" : `${visible(place.run)} · gitstate`;
  }
  currentPage.show(place);
}

if (remembered("theme")) root.dataset.theme = remembered("theme");
document.body.append(topBar(), currentPage.element, help);
listenToKeys(() => currentPage, { t: switchTheme, "?": () => help.showModal() });
addEventListener("hashchange", showPlace);
showPlace();
