// A click, tap or Enter marks a row until the next one. A mouse or the focus marks it in passing.
for (const scene of document.querySelectorAll(".scene")) {
  const find = selector => scene.querySelector(selector);
  const boxes = scene.querySelectorAll(".box"), names = scene.querySelectorAll(".name");
  const endsOf = row => row ? row.dataset.ends.split(" ").map(Number) : [];
  const centreOf = box => [box.offsetLeft + box.offsetWidth / 2, box.offsetTop + box.offsetHeight / 2];
  const chosen = () => find('.rows [aria-pressed="true"]');

  const mark = (row = chosen()) => {
    const ends = endsOf(row);
    scene.classList.toggle("marked", ends.length > 0);
    scene.classList.toggle("paired", ends.length > 1);
    boxes.forEach((box, index) => [box, names[index]].forEach(part => part.classList.toggle("lit", ends.includes(index))));
    if (ends.length < 2) return;
    // From name to name: two boxes may have one centre, and an arrow must not hide a small one.
    const [from, to] = ends.map(end => names[end]);
    const [dx, dy] = [to.offsetLeft - from.offsetLeft, to.offsetTop - from.offsetTop];
    const short = Math.min((to.offsetWidth / 2 + 3) / Math.abs(dx), (to.offsetHeight / 2 + 3) / Math.abs(dy), 0.9);
    const [x, y] = [to.offsetLeft - short * dx, to.offsetTop - short * dy];
    const barb = turn => `${x - 11 * Math.cos(Math.atan2(dy, dx) + turn)} ${y - 11 * Math.sin(Math.atan2(dy, dx) + turn)}`;
    find(".arrow").setAttribute("d", `M${from.offsetLeft} ${from.offsetTop}L${x} ${y}M${barb(0.5)}L${x} ${y}L${barb(-0.5)}`);
  };
  const reveal = () => {
    const frame = find(".frame"), centres = endsOf(chosen()).map(end => centreOf(boxes[end]));
    if (centres.length) frame.scrollTo(centres[0][0] - frame.clientWidth / 2, centres[0][1] - frame.clientHeight / 2);
  };
  const choose = row => {
    chosen()?.setAttribute("aria-pressed", "false");
    row?.setAttribute("aria-pressed", "true");
    mark();
    reveal();
  };
  const enlarge = on => {
    scene.classList.toggle("large", on);
    find(".enlarge").textContent = on ? "Close" : "Enlarge";
  };

  for (const row of scene.querySelectorAll(".rows button")) {
    row.addEventListener("click", () => choose(row === chosen() ? null : row));
    row.addEventListener("pointerenter", event => event.pointerType === "mouse" && mark(row));
    row.addEventListener("focus", () => row.matches(":focus-visible") && mark(row));
    for (const leaving of ["pointerleave", "blur"]) row.addEventListener(leaving, () => mark());
  }
  find(".enlarge").addEventListener("click", () => enlarge(!scene.classList.contains("large")));
  find(".zoom").addEventListener("click", event => {
    const zoom = 2 * (scene.style.getPropertyValue("--zoom") || 1) % 7;
    scene.style.setProperty("--zoom", zoom);
    event.target.textContent = `Zoom ${zoom}×`;
    reveal();
  });
  scene.addEventListener("keydown", event => {
    if (event.key === "Escape") scene.classList.contains("large") ? enlarge(false) : choose(null);
  });
  scene.addEventListener("filtered", () => chosen()?.closest("li").hidden && choose(null));
  new ResizeObserver(() => scene.classList.contains("marked") && mark()).observe(find(".stage"));
}
