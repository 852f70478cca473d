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
  const allows = (id, value) => !chosen(id) || chosen(id) === value;
  const fails = (row) => all(".fails", row).some((mark) => mark.dataset.model === chosen("failing"));
  for (const card of all(".card")) {
    for (const style of all(".style", card)) {
      const isWanted = allows("images", card.dataset.source) && allows("style", style.dataset.style);
      for (const row of all("li", style)) row.hidden = !isWanted || (chosen("failing") && !fails(row));
      style.hidden = all("li", style).every((row) => row.hidden);
    }
    card.hidden = all(".style", card).every((style) => style.hidden);
  }
  const [questions, images] = [".card li", ".card"].map((kind) => all(`${kind}:not([hidden])`).length);
  document.getElementById("count").textContent = `Questions: ${questions}. Images: ${images}.`;
}

function update() {
  showModel();
  compare();
  filterGallery();
}

document.addEventListener("change", update);
// Back puts the earlier choices into the menus after this script has run, and sends no "change".
addEventListener("pageshow", () => setTimeout(update));
update();

let closed = [];
addEventListener("beforeprint", () => {
  closed = all("details:not([open])");
  for (const fold of closed) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of closed) fold.open = false;
});
