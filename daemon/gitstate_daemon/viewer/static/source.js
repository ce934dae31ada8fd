// Where the page's data comes from: the report that holds it, or else the daemon.
import { EmbeddedSource } from "./embedded.js";
import { LiveSource } from "./live.js";

const embedded = document.getElementById("report");

export const source = embedded ? new EmbeddedSource(JSON.parse(embedded.textContent)) : new LiveSource();
