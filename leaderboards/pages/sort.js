for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const table = heading.closest("table"), body = table.tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].textContent;
    // A cell that is unranked, or has no number, sorts last in both directions.
    const number = (row) => {
      const value = text(row).endsWith("†") ? NaN : parseFloat(text(row));
      return Number.isNaN(value) ? sign * Number.MAX_VALUE : value;
    };
    const order = heading.classList.contains("number")
      ? (a, b) => number(a) - number(b)
      : (a, b) => text(a).localeCompare(text(b), undefined, { numeric: true });
    body.append(...[...body.rows].sort((a, b) => sign * order(a, b)));
  });
}
