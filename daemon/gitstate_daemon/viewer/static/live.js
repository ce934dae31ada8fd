// Asking the daemon. questions.py has the questions.
import { here, href, remembered } from "./address.js";

const SHORTEST_PAUSE = 500;

export class LiveSource {
  isReport = false;
  #token = remembered("token");

  /** Move the token out of the address, so that a copied link does not hold it. */
  takeToken() {
    const { token, ...place } = here();
    if (!token) return false;
    this.#token = remembered("token", token);
    history.replaceState(null, "", href(place));
    return true;
  }

  async ask(question, of = {}) {
    const url = `/viewer/${question}?of=${encodeURIComponent(JSON.stringify(of))}`;
    const response = await fetch(url, { headers: { authorization: `Bearer ${this.#token}` } }).catch(() => null);
    document.body.classList.toggle("offline", !response);
    if (!response) throw { message: "The viewer has stopped.", hint: "Run `gitstate ui` again, and open its address." };
    if (response.status === 401) {
      throw { message: "This page needs its token.", hint: "Open the whole address that `gitstate ui` printed." };
    }
    if (!response.ok) throw await response.json();
    return response.json();
  }

  more({ run, at, part, path }, _outline, start) {
    return this.ask("value", { run, at, part, path, start });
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
