const [split, failing] = document.querySelectorAll("#filters select");
function filter() {
  let count = 0;
  for (const card of document.querySelectorAll(".card")) {
    const rows = [...card.querySelectorAll("li")];
    for (const row of rows) {
      const fails = [...row.querySelectorAll(".fails")].map((mark) => mark.dataset.model);
      const inSplit = !split.value || row.dataset.split === split.value;
      row.hidden = !(inSplit && (!failing.value || fails.includes(failing.value)));
    }
    const shown = rows.filter((row) => !row.hidden).length;
    card.hidden = !shown;
    count += shown;
  }
  document.getElementById("count").textContent = `${count} questions`;
}
document.getElementById("filters").addEventListener("change", filter);
filter();
