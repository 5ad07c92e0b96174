"""Follows docs/devices.md, block by block."""

import re

from processes import ROOT


def outline(line):
    """A line without what changes from run to run: its figures, its padding and the ranking by time."""
    return " ".join(re.sub(r"-?\d[\d,.]*(e-\d+)?|The slowest is .*", "N", re.sub(r", \d+ warnings?", "", line)).split())


def follow(shell, transcript):
    """Runs each `$ command`, and returns the last one's output."""
    for step in transcript.split("$ ")[1:]:
        command, *shown = step.splitlines()
        if command.startswith("pip install -e"):
            shell.install(command.split()[3])
            continue
        done = shell(command)
        assert done.status == ("failed" in step or "stopped" in step), (command, done)
        printed = set(map(outline, (done.out + done.err).splitlines()))
        assert [line for line in shown if line != "..." and outline(line) not in printed] == [], done
    return done.out


def test_the_tutorial(shell):
    shell.preload = ["torch.testing._internal.common_methods_invocations"]
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/devices.md").read_text(), re.MULTILINE | re.DOTALL)
    for language, text in blocks:
        if language == "console":
            printed = follow(shell, text)
        elif target := re.match(r"# Add to ([\w/]+\.\w+)", text):
            with (shell.folder / target[1]).open("a") as file:
                file.write(f"\n\n{text}")
        else:
            assert text.partition("\n")[2] in printed
            (shell.folder / "pasted.py").write_text(text)
            done = shell("python pasted.py")
            assert done.status == 1 and "MismatchError: aten::addmm: on mydev, the output differs" in done.err
    assert shell("python pasted.py").status == 0
