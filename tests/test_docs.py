import re


def test_the_python_example_runs(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (repository / "docs" / "python.md").read_text(), re.S)
    exec(example, {})
    assert (tmp_path / "results" / "phantom" / "seg.dcm").exists()


def test_every_link_leads_to_a_file(repository):
    pages = [repository / "README.md", *repository.glob("docs/*.md"), *repository.glob("bundles/*/docs/*.md")]
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
