"""Opens a page in headless Chromium, and runs a script in it as a visitor would act."""

import html
import json
import os
import re
import subprocess

HELPERS = """
const text = (id) => byId(id).textContent;
const rows = (id) => [...byId(id).rows].map((row) => [...row.cells].map((cell) => cell.textContent));
function pixels(id) {
  const { width, height } = byId(id);
  const pen = new OffscreenCanvas(width, height).getContext("2d");
  pen.drawImage(byId(id), 0, 0);
  return new Uint32Array(pen.getImageData(0, 0, width, height).data.buffer);
}
const highlighted = (id) => pixels(id).includes(0xff4dd8ff);
function type(word) {
  byId("search").value = word;
  byId("search").dispatchEvent(new Event("input"));
}
const pressEnter = () => byId("search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
"""


def chromium(page, *flags):
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium does not start as root otherwise.
    own = [f"--user-data-dir={page.parent / 'profile'}", "--window-size=1400,1000", "--enable-logging=stderr"]
    command = ["chromium-headless-shell", *offline, *as_root, *own, *flags, page.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120, check=True)
    assert "CONSOLE" not in done.stderr, done.stderr
    return done.stdout


def visit(page, script):
    """What the script returns. An error on the console fails the test."""
    visited = page.with_name("visited.html")
    result = f"document.body.textContent = JSON.stringify((() => {{ {HELPERS} {script} }})());"
    visited.write_text(f"{page.read_text()}<script>{result}</script>")
    return json.loads(html.unescape(re.search("<body>(.*)</body>", chromium(visited, "--dump-dom"), re.S)[1]))
