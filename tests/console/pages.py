"""Ways to find things on the console's pages, and to move between them."""


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    button(scope, name).click()


def card(page, node):
    return page.locator("article", has=page.get_by_role("link", name=node, exact=True))


def figure(page, label):
    return page.locator(".figure", has=page.get_by_text(label, exact=True))


def go(page, place):
    """Follows a link, and waits until the view that it left has been replaced."""
    page.evaluate(
        """async (place) => {
          if (location.hash === `#/${place}`) setTimeout(() => dispatchEvent(new Event("hashchange")));
          location.hash = `#/${place}`;
          await new Promise((resolve) => addEventListener("hashchange", resolve));
          document.querySelector(".view").dataset.key = "left";
        }""",
        place,
    )
    page.wait_for_selector(".view:not([data-key=left])")


def fill_in(page, confirm, choose=None, **fields):
    """Fills the open form's fields, by their names, and confirms it."""
    form = page.get_by_role("dialog")
    if choose:
        form.get_by_label(choose).check()
    for name, text in fields.items():
        form.locator(f"[name={name}]").fill(text)
    press(form, confirm)


def act(page, action, confirm, choose=None, **fields):
    """Also waits until the daemon has taken it."""
    press(page, action)
    fill_in(page, confirm, choose, **fields)
    page.get_by_role("dialog").wait_for(state="hidden")


def refusal(page):
    return page.get_by_role("dialog").get_by_role("alert")
