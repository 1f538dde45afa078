// What all views share: building elements, the frame, and traits.

import { connectionOf } from "./kernel.js";

const NO_KERNEL = "No kernel: the one that made this view has stopped. Run the cell again to use the view.";
const WAITING = "Waiting for the kernel…";

/** An element. Strings among its children become text, never markup. */
export function element(name, className, ...children) {
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Draws a view's frame in `el`, and hides the static form that was shown in its place. */
export function frame({ model, el }, kind, title, summary, ...controls) {
  const standIn = `.wb-static-${model.get("_id")}`;
  const hide = element("style", "", `${standIn}, .jp-OutputArea-child:has(${standIn}) { display: none; }`);
  const bar = element("div", "wb-bar", element("b", "", title), element("span", "wb-summary", summary), ...controls);
  const root = element("div", "wb-view", bar);
  root.append(kernelNotice(connectionOf(model), root));
  root.dataset.testid = `${kind}-view`;
  root.addEventListener("keydown", keepFromNotebook);
  el.classList.add("wb-host");
  el.append(hide, root);
  return root;
}

/** Says that the view is waiting or has no kernel, and fades what its controls have got ahead of. */
function kernelNotice(connection, root) {
  const notice = Object.assign(element("div", "wb-kernel"), { ariaLive: "polite" });
  notice.dataset.testid = "kernel";
  connection.watch(() => {
    const { isLost, isWaiting, isOutdated, refusal } = connection;
    const [state, text] = isLost ? ["lost", NO_KERNEL] : isWaiting ? ["waiting", WAITING] : ["ready", refusal];
    root.classList.toggle("wb-outdated", isOutdated);
    notice.dataset.state = state;
    if (text !== notice.textContent) notice.replaceChildren(...(text ? [element("span", "", text)] : []));
  });
  return notice;
}

/** Fades `part` until the last of the promises given for it has settled. Returns the promise. */
export function fadeUntil(part, promise) {
  part.classList.add("wb-fading");
  Object.assign(part, { ariaBusy: true, awaited: promise });
  const restore = () => part.awaited === promise && (part.ariaBusy = false);
  promise.then(restore, restore);
  return promise;
}

/** To the notebook a letter is a command: `d` `d` deletes the cell. Chords such as Shift+Enter stay its own. */
function keepFromNotebook(event) {
  const isPrintable = event.key?.length === 1;
  if (isPrintable && !(event.altKey || event.ctrlKey || event.metaKey)) event.stopPropagation();
}

export function setTrait(model, trait, value) {
  connectionOf(model).change(trait, value);
}

/** Calls `apply` with a trait's value, now and whenever it changes. anywidget unsubscribes a removed view. */
export function follow(model, trait, apply) {
  const update = () => apply(model.get(trait));
  model.on(`change:${trait}`, update);
  update();
}

/** Calls `update` when a trait has changed and `target` is in sight, so that a hidden view costs the kernel nothing. */
export function followInSight(model, trait, target, update) {
  let [isInSight, seen] = [false, model.get(trait)];
  function check() {
    if (isInSight && seen !== model.get(trait)) update((seen = model.get(trait)));
  }
  const observer = new IntersectionObserver((entries) => {
    isInSight = entries.at(-1).isIntersecting;
    check();
  });
  observer.observe(target);
  model.on(`change:${trait}`, check);
  return () => observer.disconnect();
}

/** Puts `member` in a trait that is a list, or takes it out. */
export function toggleMember(model, trait, member) {
  const others = model.get(trait).filter((each) => each !== member);
  setTrait(model, trait, others.length < model.get(trait).length ? others : [...others, member]);
}

/** A checkbox for a Boolean trait. */
export function toggle(model, trait, label) {
  const box = element("input");
  box.type = "checkbox";
  box.dataset.testid = trait;
  box.addEventListener("change", () => setTrait(model, trait, box.checked));
  follow(model, trait, (value) => (box.checked = value));
  return element("label", "wb-toggle", box, label);
}

export function button(className, content, act) {
  const made = element("button", className, content);
  made.addEventListener("click", act);
  return made;
}

/** A row of buttons for a trait that has one of a few values. `labels` is by value. */
export function choice(model, trait, labels) {
  const options = Object.entries(labels).map(([value, label]) => {
    const option = button("wb-button", label, () => setTrait(model, trait, value));
    option.dataset.testid = `${trait}-${value}`;
    follow(model, trait, (chosen) => (option.ariaPressed = chosen === value));
    return option;
  });
  return element("span", "wb-choice", ...options);
}
