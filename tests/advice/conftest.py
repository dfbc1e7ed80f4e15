import json

import pytest

from okl_py.cli import explain as command
from okl_py.cli import main


@pytest.fixture
def explain(tmp_path, capsys, monkeypatch):
    """Runs `okl explain` on a path or on some source. It asks the backend's compiler only if it is to `compile`."""

    def run(source, *flags, compile=False):
        path = tmp_path / "k.okl" if isinstance(source, str) else source
        if isinstance(source, str):
            path.write_text(source)
        with monkeypatch.context() as patch:
            if not compile:
                patch.setattr(command, "_DEFAULT_ARCHS", {})
            assert main(["explain", *flags, str(path)]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in flags else out

    return run


@pytest.fixture
def advice(explain):
    """Each piece of advice for some source, as one line that begins with its kind and its line's number."""

    def run(source, mode="CUDA", props="{}", compile=False):
        nests = explain(source, "--json", "-m", mode, "-k", props, compile=compile)
        return [
            f"{each['kind']} {each['position'].split(':')[-2]}: {each['problem']} {each['remedy']}"
            for nest in nests
            for each in nest["advice"]
        ]

    return run
