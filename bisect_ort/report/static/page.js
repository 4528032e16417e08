// Copying, and the start of all scripts.

function enableCopying(button) {
  const code = button.previousElementSibling;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

(async () => {
  // This comes first because it moves what follows, and the address may name a node to scroll to.
  for (const each of document.querySelectorAll(".scripted")) each.hidden = false;
  // On a phone, the lines would push the evidence off the screen.
  if (matchMedia("(max-width: 760px)").matches) byId("to-paste")?.removeAttribute("open");
  document.querySelectorAll(".copy").forEach(enableCopying);
  if (byId("node-table")) await enableSelection(byId("node-table"));
  await Promise.all([...document.querySelectorAll(".maps")].map(enableMaps));
  document.body.dataset.ready = "";
})();
