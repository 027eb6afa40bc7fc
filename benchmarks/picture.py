"""Renders the README's screenshots: the summary and the answers of a change that the example's gate blocks.

Run `python -m benchmarks.picture`. It requires Chromium and a colour emoji font.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
IMAGE_DIRECTORY = ROOT / "docs" / "images"
STYLE = """
body { margin: 0; color: #1f2328; font: 14px/1.5 "Noto Sans", "Liberation Sans", sans-serif; }
article { width: 1010px; padding: 4px 20px 12px; border: 1px solid #d1d9e0; border-radius: 6px; }
h2 { margin: 12px 0; padding-bottom: 6px; border-bottom: 1px solid #d1d9e0; font-size: 21px; }
h3 { margin: 16px 0 8px; font-size: 17px; }
p, ul, blockquote, details { margin: 8px 0; }
blockquote { padding: 0 14px; border-left: 4px solid #d1d9e0; color: #59636e; }
code { padding: 2px 5px; border-radius: 6px; background: #eff1f3; font: 12px "Liberation Mono", monospace; }
table { border-collapse: collapse; }
th, td { padding: 5px 12px; border: 1px solid #d1d9e0; }
td:not(:last-child) { white-space: nowrap; }
tr:nth-child(even) { background: #f6f8fa; }
"""


def build_blocked_summary(directory: Path) -> str:
    """In `directory`, gate a change that indexes less of each section against its base.

    Return the summary, and write the page of answers to `answers.html`.
    """

    def run_git(*arguments: str) -> None:
        author_options = ["-c", "user.name=Example", "-c", "user.email=example@example.com"]
        subprocess.run(["git", *author_options, *arguments], cwd=directory, check=True, capture_output=True)

    def run_raghelm(*arguments: str, expected_exit_code: int = 0) -> str:
        command = [sys.executable, "-m", "raghelm_action", *arguments]
        # The example needs this Python's packages.
        env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
        result = subprocess.run(command, cwd=directory, env=env, capture_output=True, encoding="utf-8")
        if result.returncode != expected_exit_code:
            sys.exit(
                f"raghelm exited {result.returncode}, not "
                f"{expected_exit_code}:\n{result.stdout}{result.stderr}"
            )
        return result.stdout

    ignore_generated_files = shutil.ignore_patterns(".raghelm", "__pycache__")
    shutil.copytree(ROOT / "examples" / "handbook", directory, ignore=ignore_generated_files)
    (directory / ".gitignore").write_text("__pycache__/\n")
    run_git("init", "--initial-branch", "main")
    run_git("add", "--all")
    run_git("commit", "--message", "Add the handbook")
    run_raghelm("run", "--mode", "staging", "--passes", "3")

    run_git("switch", "--create", "smaller-index")
    app_path = directory / "app.py"
    app_path.write_text(app_path.read_text().replace("else 200", "else 24"))
    run_git("commit", "--all", "--message", "Index less of each section")
    run_raghelm(
        "run", "--mode", "staging", "--base", "main", "--out", ".raghelm/change", expected_exit_code=1
    )
    run_raghelm("view", ".raghelm/change", "--out", "answers.html")
    return run_raghelm("report", ".raghelm/change", "--format", "markdown")


def main() -> None:
    with tempfile.TemporaryDirectory() as temp_directory, sync_playwright() as playwright:
        summary = build_blocked_summary(directory := Path(temp_directory, "handbook"))
        body = MarkdownIt("commonmark").enable("table").render(summary.partition("### Tags that moved")[0])
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-lcd-text"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_content(f"<!doctype html><style>{STYLE}</style><article>{body}</article>")
        page.locator("article").screenshot(path=IMAGE_DIRECTORY / "blocked.png")
        page.goto((directory / "answers.html").as_uri())
        for key in "wjw":
            page.keyboard.press(key)
        page.screenshot(path=IMAGE_DIRECTORY / "view.png")
    print(f"Wrote blocked.png and view.png in {IMAGE_DIRECTORY.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
