// What the kernel is busy with, as `progress_view.py` says several times a second.

import { element } from "./view.js";

/** A kernel that dies closes nothing, so the card goes when it has heard nothing for this long. */
const SILENCE_MS = 5000;

function drawWork([title, step, done, total]) {
  const bar = Object.assign(element("progress"), { ariaLabel: title }, total ? { max: total, value: done } : {});
  const count = total ? `${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "";
  const heading = element("div", "wb-progress-line", element("b", "", title), element("span", "", count));
  return element("div", "wb-progress-work", heading, element("div", "wb-progress-step", step), total ? bar : "");
}

function initialize({ model }) {
  const card = element("div", "wb-view wb-progress");
  card.dataset.testid = "progress";
  let silence;

  model.on("change:_status", () => {
    const [seconds, running] = JSON.parse(model.get("_status"));
    const footer = ["Interrupt the kernel to stop", `${Math.floor(seconds)} s`].map((text) => element("span", "", text));
    card.replaceChildren(...running.map(drawWork), element("div", "wb-progress-line wb-progress-footer", ...footer));
    if (!card.isConnected) document.body.append(card);
    clearTimeout(silence);
    silence = setTimeout(() => card.remove(), SILENCE_MS);
  });
  return () => card.remove();
}

export default { initialize };
