"""The manual's examples run, and its links lead somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from truckroll.settings.daemon import load_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return [pytest.param(page, id=str(page.relative_to(ROOT))) for page in PAGES if blocks(page, language)]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, tmp_path):
    program = "\n".join(blocks(page, "python"))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", pages_with("toml"))
def test_settings_examples_load(page, tmp_path):
    for example in blocks(page, "toml"):
        for path in re.findall(r'^\w+_file = "([^"]+)"', example, re.MULTILINE):
            secret = tmp_path / Path(path).name
            secret.write_text("https://example.com/a-secret-that-is-long-enough")
            example = example.replace(f'"{path}"', json.dumps(str(secret)))
        (tmp_path / "truckroll.toml").write_text(example)
        assert load_settings(tmp_path / "truckroll.toml").policy


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor and target.exists() else []
            anchors = {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}
            if not target.exists() or anchor not in anchors:
                broken.append(f"{page.name}: {link}")
    assert broken == []
