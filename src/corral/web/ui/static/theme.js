// Not a module, so that it runs before the first paint and the other theme never flashes.
try {
  const theme = localStorage.getItem("corral.theme");
  if (theme) document.documentElement.dataset.theme = theme;
} catch {
  // Storage is blocked: follow the system.
}
