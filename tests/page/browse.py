"""Uses the page in Chromium, for `tests/end_to_end/page.rs`, whose model answers once the file `answer` is there.

Its arguments are the server's URL, its token, and the markup that its sources hold. CHROMIUM names the browser if it
is not on the path.
"""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

URL, TOKEN, MARKUP = sys.argv[1:]
QUESTION = f"Does the pump{MARKUP} leak at its seal?"


def sign_in(page: Page) -> None:
    page.goto(URL)
    page.get_by_label("This server needs its token").last.fill("a-wrong-token")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That is not its token.")).to_be_visible()
    page.locator("#token input").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No runs yet.")).to_be_visible()


def ask(page: Page, question: str, k: int) -> None:
    page.get_by_role("link", name="New question").click()
    page.get_by_label("Your question").fill(question)
    page.get_by_label("Searchers").fill(str(k))
    page.keyboard.press("Enter")


def watch_and_open_a_citation(page: Page) -> None:
    ask(page, QUESTION, 65)
    expect(page.get_by_role("alert")).to_contain_text("from 1 to 64")
    ask(page, QUESTION, 2)
    expect(page.get_by_role("status")).to_have_text("Writing the answer")
    expect(page.get_by_role("heading", level=1)).to_have_text(QUESTION)
    expect(page.locator(".claim.contradicted").first).to_contain_text("against: E1")
    expect(page.locator("path.against").first).to_be_attached()
    page.get_by_role("button", name="Searcher 1, back").first.click()
    expect(page.locator(".searcher").first).to_contain_text(f"Searched: {QUESTION}")

    # A reloaded page receives all the earlier events.
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Writing the answer")
    node = page.locator("button.node").first
    node.focus()
    Path("answer").touch()
    citation = page.locator(".citation").first
    expect(citation).to_have_text("E1")
    expect(node).to_be_focused()

    citation.press("Enter")
    source = page.get_by_role("dialog")
    expect(source.locator("mark")).to_have_text(f"The pump{MARKUP} leaks at its seal.")
    expect(source.locator("mark")).to_be_in_viewport()
    expect(source.locator("blockquote")).to_contain_text("Nobody has quoted this line.")
    expect(source.get_by_role("heading", level=2)).to_have_text(f"E1 {MARKUP}")
    expect(source.get_by_role("link")).to_have_count(0)
    page.keyboard.press("Escape")
    expect(citation).to_be_focused()
    with page.expect_download() as saving:
        page.get_by_role("button", name="DOT").click()
    assert saving.value.path().read_text().startswith("digraph")


def follow_up_and_stop(page: Page) -> None:
    page.get_by_label("Ask a follow-up").fill("And the wall?")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="an earlier question")).to_be_visible()
    page.locator("button.node", has_text="E1 <img").first.click()
    expect(page.locator("blockquote")).to_contain_text("Nobody has quoted this line.")
    page.get_by_role("button", name="Close").click()

    ask(page, "What of topic7, slowly?", 1)
    expect(page.get_by_role("status")).to_have_text("Looking for gaps")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("This answer is partial")).to_be_visible()
    page.get_by_role("navigation").get_by_role("link", name=QUESTION).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(QUESTION)


def a_failure_says_why(page: Page) -> None:
    ask(page, "What of topic7, in vain?", 1)
    expect(page.get_by_role("alert")).to_contain_text("the quota is spent")
    page.get_by_role("button", name="Ask again").click()
    expect(page.get_by_label("Your question")).to_have_value("What of topic7, in vain?")


def a_wide_swarm_fits_a_phone(page: Page) -> None:
    page.set_viewport_size({"width": 360, "height": 740})
    ask(page, "What of topic7?", 64)
    expect(page.get_by_role("region", name="Answer")).to_be_visible()
    expect(page.locator(".tiles").first.get_by_role("button")).to_have_count(64)
    expect(page.locator(".graph figure")).to_have_count(3)
    page.get_by_role("button", name="Show all").first.click()
    expect(page.locator(".graph figure").nth(4)).to_be_visible()
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360


def see_the_training(page: Page) -> None:
    page.get_by_role("link", name="tuning").click()
    expect(page.get_by_role("img", name="Loss, from 3 to 1")).to_be_visible()
    page.get_by_text("Step 3 Why?").click()
    expect(page.get_by_role("cell").first).to_have_text(MARKUP)
    page.get_by_label("Words of a question").fill("when")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No such question")).to_be_visible()


with sync_playwright() as playwright:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    tab = playwright.chromium.launch(executable_path=chromium).new_page()
    expect.set_options(timeout=60_000)
    problems: list[object] = []
    tab.on("dialog", lambda dialog: problems.append(dialog.message))
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("request", lambda request: None if URL in request.url else problems.append(request.url))
    for part in [
        sign_in,
        watch_and_open_a_citation,
        follow_up_and_stop,
        a_failure_says_why,
        a_wide_swarm_fits_a_phone,
        see_the_training,
    ]:
        part(tab)
        assert not problems and tab.locator("body script, img[src=x]").count() == 0, problems
