// Where the page's data comes from: the report that holds it, or else the daemon.
import { EmbeddedSource } from "./embedded.js";
import { LiveSource } from "./live.js";

const [embedded, ...poolSheets] = document.querySelectorAll("script[type='application/json']");

export const source = embedded ? new EmbeddedSource(JSON.parse(embedded.textContent), poolSheets) : new LiveSource();
