"""Runs the `sh` blocks of the tutorial. A `text` block quotes the output of the one before it."""

import os
import re
import subprocess
import sys

from conftest import ROOT
from systems import needs

STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def run_step(commands, program, folder):
    prelude = 'jitbench() { "$JITBENCH" "$@"; }; python3() { "$PYTHON" "$@"; }; touch .exports'
    script = f"{prelude}\n. ./.exports\n{commands}\nexport -p > .exports"
    return subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=os.environ | {"JITBENCH": str(program), "PYTHON": sys.executable},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def is_quoted_from(quote, output):
    """In a quote, `...` stands for any text."""
    parts = (re.escape(part.strip()) for part in quote.split("..."))
    return re.search(".*".join(parts), output, re.DOTALL) is not None


@needs("bash")
def test_the_tutorial_works_as_written(jitbench, tmp_path):
    program = jitbench("--version").args[0]
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    transcript = ""
    for commands, quote in STEP.findall(tutorial):
        result = run_step(commands, program, tmp_path)
        assert result.returncode == ("# fails" in commands), commands + result.stdout
        assert is_quoted_from(quote, result.stdout), commands + result.stdout
        transcript += result.stdout

    suggestion = re.search("Try: (.*)", transcript)[1]
    assert suggestion in (tmp_path / "formats" / "nf4.toml").read_text()
    assert (tmp_path / "nf4.svg").exists()
    assert re.search(r" nf4 .*\n.* iq4_nl ", result.stdout)
