const choices = [...document.querySelectorAll(".choices select")];
function showChosen() {
  for (const choice of choices) {
    for (const part of document.querySelectorAll(`[data-${choice.name}]`)) {
      part.hidden = part.dataset[choice.name] !== choice.value;
    }
  }
}
choices.forEach((choice) => choice.addEventListener("change", showChosen));
addEventListener("pageshow", showChosen); // a browser may restore an earlier choice
