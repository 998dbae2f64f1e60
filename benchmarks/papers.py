"""The accuracy of the papers' presets."""

import functools

import viewlab as vl
from benchmarks.common import (
    SEEDS,
    format_percent,
    load_dataset,
    print_table,
    score_classifiers,
    score_kmeans,
)


def report_paper_presets() -> None:
    """Print the accuracy of `DUANets.paper()`, and of `PDMF.paper()` with the paper's ablations."""
    names = ["handwritten", "cub"]

    def score_dua_nets(name: str, seed: int) -> float:
        data = load_dataset(name)
        return score_kmeans(vl.DUANets.paper(random_state=seed).fit(data).embedding_, data, seed)

    def build_pdmf_row(ablation: str | None) -> list[str]:
        make_model = functools.partial(vl.PDMF.paper, ablation=ablation)
        cells = [
            format_percent(score_classifiers(load_dataset(name), make_model)) for name in names
        ]
        return [f"PDMF-{ablation}" if ablation else "PDMF", *cells]

    row = [format_percent(score_dua_nets(name, seed) for seed in SEEDS) for name in names]
    print_table("DUANets.paper(): k-means accuracy (%)", names, [row])
    rows = map(build_pdmf_row, (None, "Nz", "Ng", "F", "P"))
    print_table("PDMF.paper(): test accuracy (%)", ["", *names], rows)
