import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_examples(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(code, names)
    return names


def test_the_python_examples_run(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples("docs/python.md")["metrics"]["domains"]["count"] == 2


def test_the_tower_that_the_towers_page_adds_is_a_tower():
    import torch

    tower = run_examples("docs/towers.md")["Plain"]({"user": 4, "ad": 4}, 3, [4], tasks=["a", "b"])
    with torch.autocast("cpu", torch.bfloat16):
        assert tower(torch.randn(5, 8), torch.tensor([0, 2, 1, 1, 0])).shape == (5, 2)
    assert tower.per_domain() == {"domain_bias"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
