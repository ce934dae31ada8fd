// Asking the daemon. questions.py has the questions.
import { here, href, remembered } from "./address.js";
import { untouched } from "./dom.js";

const SHORTEST_PAUSE = 500;
const TROUBLES = {
  offline: { message: "The viewer has stopped.", hint: "Run `gitstate ui` again. This page then goes on by itself." },
  locked: { message: "This page needs its token.", hint: "Open the whole address that `gitstate ui` printed." },
};

export class LiveSource {
  isReport = false;
  #token = null;

  /** Move the token out of the address, so that a copied link does not hold it. */
  takeToken() {
    const { token, ...place } = here();
    if (!token) return false;
    this.#token = remembered("token", token);
    history.replaceState(null, "", href(place));
    return true;
  }

  /** No answer is given during a click, since redrawing what is pressed would lose the click. */
  async ask(question, of = {}) {
    const url = `/viewer/${question}?of=${encodeURIComponent(JSON.stringify(of))}`;
    const headers = { authorization: `Bearer ${remembered("token") ?? this.#token}` };
    const response = await fetch(url, { headers }).catch(() => null);
    const connection = !response ? "offline" : response.status === 401 ? "locked" : "live";
    document.body.dataset.connection = connection;
    if (connection !== "live") throw TROUBLES[connection];
    const answer = await response.json();
    await untouched();
    if (!response.ok) throw answer;
    return answer;
  }

  more({ run, at, part, path }, _outline, start) {
    return this.ask("value", { run, at, part, path, start });
  }

  /** Whether two branches can be compared. */
  compares() {
    return true;
  }

  /** Call `refresh` over and over while the view is shown. A slow store is asked less often. */
  async follow(view, refresh, shortestPause = SHORTEST_PAUSE) {
    for (let pause = shortestPause; ; ) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (!view.isConnected) return;
      const began = performance.now();
      if (!document.hidden) await refresh();
      pause = Math.min(Math.max(shortestPause, 3 * (performance.now() - began)), 10_000);
    }
  }
}
