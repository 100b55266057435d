"""Writes docs/results.md from its template and the result files.

python benchmarks/results_page.py
"""

from experiments import EXPERIMENTS, HERE, result_file
from jinja2 import Template

from skyshot.benchmark.results import load_results, results_sheet
from skyshot.report.sheets import Sheet, as_markdown

PAGE = HERE.parent / "docs" / "results.md"
# The earliest files do not name their machine, or the public data set that their folder is named for.
EARLIEST = {"hardware": ["2 x86_64 cores (AVX2)"]}


def results(*names):
    return [
        EARLIEST | {"catalogue": each["data"]} | each
        for name in names
        for each in load_results(result_file(name))
    ]


def table(*names, by=None):
    """The command line's own table, without what the text around it says."""
    chosen = results(*names)
    headings, rows = results_sheet(sorted(chosen, key=lambda each: each[by]) if by else chosen)
    columns = [
        (heading.replace("_", " "), *cells)
        for heading, *cells in zip(headings, *rows, strict=True)
        if heading != "published in" and (heading not in ("backbone", "shots") or len(set(cells)) > 1)
    ]
    headings, *rows = map(list, zip(*columns, strict=True))
    return as_markdown(Sheet(headings, rows)).rstrip()


def commands():
    rows = (
        f"| `{name}` | `{call}` | {', '.join(results(name)[0]['hardware'])} |"
        for name, call in sorted(EXPERIMENTS.items())
    )
    return "\n".join(["| File | After `skyshot benchmark` | Machine |", "|---|---|---|", *rows])


def page():
    template = Template((HERE / "results.md.jinja").read_text(encoding="utf-8"), keep_trailing_newline=True)
    return template.render(table=table, commands=commands)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
