// Renews the parts of a page that are marked `data-live`, from the page as the server now gives it.

import { askText, parse } from "./requests.js";

/** Only a part whose words have changed is replaced, so focus stays. Returns the fresh page. */
export async function refreshParts(url = location.href) {
  const address = new URL(url, location.href);
  address.searchParams.set("refresh", "");
  const page = parse(await askText(address));
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh && fresh.textContent !== part.textContent) part.replaceWith(fresh);
  }
  return page;
}
