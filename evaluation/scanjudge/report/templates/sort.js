for (const table of document.querySelectorAll("table.sortable")) {
  const isCases = table.classList.contains("cases");
  const numberIn = (cell) => (isNaN(cell.textContent) ? "" : cell.textContent);
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const rows = [...table.tBodies[0].rows].sort((first, second) => {
        const [a, b] = [first.cells[column], second.cells[column]];
        const [x, y] = [a, b].map((cell) => cell.dataset.value ?? (column && isCases ? numberIn(cell) : undefined));
        if (x === undefined) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
        return x === "" || y === "" ? (x === "") - (y === "") : sign * (x - y); // skipped regions go last
      });
      table.tBodies[0].append(...rows);
    });
  });
}
