"""The gallery and the report in a real browser, by mouse, touch and keyboard, at desktop and phone sizes."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import coco_content, write_json, write_lines
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from sgg_d2.cli import main

# In CI, a missing browser is a failure.
pytestmark = pytest.mark.skipif(not shutil.which("chromium") and not os.environ.get("CI"), reason="no chromium on PATH")
HOSTILE = '"></div><script>document.title="owned"</script>'
FLAGS = """
    --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
    --disable-sync
"""
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True},
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS.split())


@pytest.fixture(scope="module")
def pages(tmp_path_factory, model_folder, scenes):
    """Galleries of a truth and of predictions, and a report on predictions that miss in every way."""
    folder, content = tmp_path_factory.mktemp("pages"), coco_content()
    content["categories"].append({"id": 4, "name": HOSTILE})
    content["images"][1]["file_name"] = "barn/b.png"
    content["images"].append(content["images"][0] | {"id": 3, "file_name": "c.png"})
    content["annotations"] += [
        {"id": 14, "image_id": 1, "category_id": 1, "bbox": [70, 2, 20, 26]},
        {"id": 15, "image_id": 1, "category_id": 4, "bbox": [2, 2, 4, 4]},
    ]
    content["rel_annotations"] += [
        {"subject_id": a, "predicate_id": p, "object_id": b} for a, p, b in ((11, 3, 12), (14, 1, 12), (15, 3, 12))
    ]
    (folder / "barn").mkdir()
    for image in content["images"]:
        Image.new("RGB", (100, 80), "gray").save(folder / image["file_name"])
    truth = write_json(folder / "truth.json", content)
    found = {"person": [70, 2, 90, 28], "horse": [10, 30, 80, 75], "Person": [30, 10, 50, 50], "cup": [34, 4, 46, 12]}
    relations = [
        {"subject": 2, "predicate": "ride", "object": 1, "score": 0.9},
        {"subject": 0, "predicate": "wear", "object": 1, "score": 0.5},
    ]
    record = {
        "image_id": 1,
        "objects": [{"box": box, "label": label} for label, box in found.items()],
        "relations": relations,
    }
    predictions = write_lines(folder / "p.jsonl", [record])
    for command in (
        ["data", "show", truth, "--output", folder / "truth", "--limit", 2],
        ["predict", scenes.parent, "--model", model_folder, "--output", folder / "predicted", "--top-k", 12],
        ["evaluate", "--gt", truth, "--pred", predictions, "--train", truth, "--report", folder / "report.html"],
    ):
        assert main(list(map(str, command))) == 0
    names = {"truth": "truth/index.html", "predicted": "predicted/index.html", "report": "report.html"}
    return {key: folder / name for key, name in names.items()} | {"trained": model_folder / "report.html"}


@pytest.fixture(params=SCREENS)
def visit(request, browser, pages):
    context, problems = browser.new_context(**SCREENS[request.param]), []

    def open_page(name):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda it: it.url.startswith(("file:", "data:")) or problems.append(it.url))
        page.goto(Path(pages[name]).as_uri())
        page.press_on = (lambda it: it.tap()) if request.param == "phone" else (lambda it: it.click())
        return page

    yield open_page
    context.close()
    assert not problems


def marked(scene):
    return scene.locator(".name.lit").all_text_contents()


def is_in_view(page, locator):
    box, screen = locator.bounding_box(), page.viewport_size
    return box["y"] >= 0 and box["y"] + box["height"] <= screen["height"] and box["x"] + box["width"] <= screen["width"]


@pytest.mark.parametrize("name", ["truth", "predicted", "report", "trained"])
def test_a_page_fits_the_screen_and_names_run_nothing(visit, name):
    page = visit(name)
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert "owned" not in page.title()


def test_a_mark_holds_until_a_second_press(visit):
    page = visit("truth")
    scene = page.locator(".scene").first
    row = scene.locator(".triplet button", has_text="wear")
    page.press_on(row)
    page.mouse.move(0, 0)
    page.evaluate("scrollBy(0, 60)")
    assert marked(scene) == ["person 1", "hat"]
    assert scene.locator(".arrow").bounding_box()["height"] > 5
    page.press_on(row)
    assert marked(scene) == []
    expect(scene.locator(".arrow")).to_be_hidden()
    page.press_on(scene.locator(".objects button").last)
    assert marked(scene) == [HOSTILE]


def test_the_keyboard_marks_holds_and_lets_go(visit):
    page = visit("truth")
    scene = page.locator(".scene").first
    scene.locator(".zoom").focus()
    page.keyboard.press("Tab")
    assert marked(scene) == ["person 1", "horse"]
    page.keyboard.press("Enter")
    page.keyboard.press("Shift+Tab")
    assert marked(scene) == ["person 1", "horse"]
    page.keyboard.press("Escape")
    assert marked(scene) == []


def test_the_picture_stays_beside_its_last_row_and_can_be_enlarged(visit):
    page = visit("predicted")
    scene = page.locator(".scene").first
    scene.evaluate("it => it.scrollIntoView()")
    page.press_on(row := scene.locator(".triplet button").last)
    assert is_in_view(page, scene.locator(".frame"))
    assert is_in_view(page, row)
    before = scene.locator(".box.lit").first.bounding_box()["width"]
    for button in (".enlarge", ".zoom"):
        page.press_on(scene.locator(button))
    assert scene.locator(".box.lit").first.bounding_box()["width"] >= 1.95 * before
    page.press_on(scene.locator(".enlarge"))
    assert scene.evaluate("it => getComputedStyle(it).position") == "static"


def test_a_gallery_is_filtered_and_counted(visit):
    page = visit("truth")
    expect(page.locator("body")).to_contain_text("the first 2 of 3 images")
    expect(page.locator("#shown")).to_have_text("2 of 2 images, 6 triplets")
    page.select_option("#predicate", "ride")
    expect(page.locator("#shown")).to_have_text("1 of 2 images, 2 triplets")
    page.select_option("#predicate", "")
    page.select_option("#label", "hat")
    assert page.locator(".triplet:visible").count() == 2
    expect(page.locator(".tools").first).to_contain_text("1 of 5 triplets")

    page = visit("predicted")
    scores = sorted(map(float, page.locator(".triplet small").all_text_contents()))
    page.fill("#score", str(scores[-1] + 0.01))
    expect(page.locator("#shown")).to_have_text("0 of 5 images, 0 triplets")


def test_the_report_opens_with_every_task_its_baseline_and_what_to_do(visit):
    page = visit("trained")
    rows = [row.locator("td").all_text_contents() for row in page.locator("#summary tr").all()[1:]]
    assert [row[0] for row in rows] == ["predcls", "sgcls", "sgdet"]
    assert all(0 <= float(figure) <= 100 for row in rows for figure in row[1:4])
    assert is_in_view(page, page.locator("#summary"))
    assert is_in_view(page, page.locator("#advice li").first)
    assert page.locator("details h2").first.text_content() == min(rows, key=lambda row: float(row[1]))[0]


def test_the_report_says_why_each_triplet_was_missed(visit):
    page = visit("report")
    truth, prediction = page.locator(".example", has_text="ride").locator(".scene").all()
    assert truth.locator(".triplet small").all_text_contents() == [
        "recalled",
        "predicted: ride, also true",
        "hat taken for cup",
        "predicted: wear",
        f"no box on {HOSTILE}",
    ]
    # The prediction lists the two people the other way round.
    assert " ".join(prediction.locator(".triplet").first.text_content().split()) == "person 1 ride horse 0.90"
    # One of five in the first image and none in the second, for the model and for the baseline's "ride" too.
    assert page.locator("#summary td").all_text_contents()[1:3] == ["10.0", "20.0"]
    expect(page.locator("tr", has_text="barn")).to_contain_text("0.0")
    expect(page.locator("tr", has_text="under 32 pixels")).to_contain_text("16.7")
    page.press_on(page.locator("summary", has_text="ride: R@50"))
    expect(page.locator(".confusions .triplet:visible")).to_contain_text("predicted: wear")
