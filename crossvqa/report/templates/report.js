const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const chosen = (id) => document.getElementById(id)?.value;

function showModel() {
  if (chosen("model") === undefined) return;
  for (const summary of all(".summary")) summary.hidden = summary.dataset.model !== chosen("model");
}

function compare() {
  const [first, second] = [chosen("first"), chosen("second")];
  for (const bar of all("[data-of]")) {
    const side = bar.dataset.of === first ? "A" : bar.dataset.of === second ? "B" : "";
    bar.hidden = !side;
    bar.dataset.side = side;
  }
  for (const text of all(".difference")) {
    text.hidden = text.dataset.first !== first || text.dataset.second !== second;
  }
}

function filterGallery() {
  const allows = (id, values) => !chosen(id) || values.includes(chosen(id));
  const isWanted = (source, style, fails, causes) =>
    allows("images", [source]) && allows("style", [style]) && allows("failing", fails) && allows("cause", causes);
  for (const card of all(".card")) {
    for (const style of all(".style", card)) {
      for (const row of all("li", style)) {
        const fails = all(".fails", row).map((mark) => mark.dataset.model);
        row.hidden = !isWanted(card.dataset.source, style.dataset.style, fails, row.dataset.causes.split(" "));
      }
      style.hidden = all("li", style).every((row) => row.hidden);
    }
    card.hidden = all(".style", card).every((style) => style.hidden);
  }
  const count = document.getElementById("count");
  const total = JSON.parse(count.dataset.totals).reduce((sum, one) => sum + isWanted(...one) * one.at(-1), 0);
  const [shown, of] = [all(".card li:not([hidden])").length, total].map((n) => n.toLocaleString("en"));
  count.textContent = `Showing ${shown} of ${of} such questions.`;
  const isFiltered = all("#gallery select").some((menu) => menu.value);
  document.getElementById("gallery").classList.toggle("unfiltered", !isFiltered);
  document.getElementById("abridged").hidden = isFiltered;
}

function update() {
  showModel();
  compare();
  filterGallery();
}

const usualValue = (menu) => ([...menu.options].find((one) => one.defaultSelected) ?? menu.options[0])?.value;

// The address holds each choice and each open fold, so that a link or a reload shows the same view.
function writeAddress() {
  const view = new URLSearchParams();
  for (const menu of all("select")) if (menu.value !== usualValue(menu)) view.set(menu.id, menu.value);
  for (const fold of all("details[open]")) view.append("open", fold.id);
  history.replaceState(null, "", `#${view}`);
}

function readAddress() {
  const view = new URLSearchParams(location.hash.slice(1));
  for (const menu of all("select")) {
    const isOffered = [...menu.options].some((one) => one.value === view.get(menu.id));
    menu.value = isOffered ? view.get(menu.id) : usualValue(menu);
  }
  for (const fold of all("details")) fold.open = view.getAll("open").includes(fold.id);
  update();
}

function follow() {
  readAddress();
  if (chosen("cause")) document.getElementById("gallery").scrollIntoView();
}

document.addEventListener("change", () => {
  update();
  writeAddress();
});
document.addEventListener("toggle", writeAddress, true);
addEventListener("hashchange", follow);
// A link to the address that is already shown sends no "hashchange".
for (const link of all(".causes a")) link.addEventListener("click", () => setTimeout(follow));
// Back puts the earlier choices into the menus after this script has run, and sends no "change".
addEventListener("pageshow", () => setTimeout(update));
follow();

let closed = [];
addEventListener("beforeprint", () => {
  closed = all("details:not([open])");
  for (const fold of closed) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of closed) fold.open = false;
});
