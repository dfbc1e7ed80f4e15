"""Follows a page of the manual as its reader would, with one Python session and a shell beside it.

This is a program, so that each page gets a new session. It reads a JSON list of steps, each with a `kind`, a `text`
and a `name`, and prints a JSON list with the exit status and the output of each.
"""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path


def follow(step, variables):
    if step["kind"] == "file":
        Path(step["name"]).write_text(step["text"])
        return 0, ""
    if step["kind"] == "shell":
        done = subprocess.run(
            ["bash", "-ec", step["text"]], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        return done.returncode, done.stdout
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        exec(compile(step["text"], step["name"], "exec"), variables)
    return 0, output.getvalue()


if __name__ == "__main__":
    session = {"__name__": "__main__"}
    print(json.dumps([follow(step, session) for step in json.load(sys.stdin)]))
