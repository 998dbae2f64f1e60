"""Text about a run: the script that reproduces it, and a description of its latent dimensions."""

from viewlab.analysis import factor_structure
from viewlab.datasets.catalogue import CATALOGUE
from viewlab.models.custom.discovery import INSTANCE_SEPARATOR
from viewlab.models.protocols import Output
from viewlab.reporting import summaries
from viewlab.runs.dimensions import order_dimensions
from viewlab.runs.result import Result
from viewlab.runs.spec import DEFAULT_ARGUMENTS, RunSpec
from viewlab.text import format_count

IMPORTED_DATASET_COMMENT = """\
    # This name exists only where the data was imported. Elsewhere, pass the source files and any
    # reader options: vl.load(["a.csv", "b.csv"], labels="diagnosis").
"""


def format_training_script(spec: RunSpec) -> str:
    """Return a Python script that trains `spec`. User-supplied names appear only as literals."""
    lines = [] if spec.dataset in CATALOGUE else IMPORTED_DATASET_COMMENT.splitlines()
    lines.append(f"    vl.load({spec.dataset!r}),")
    for name, value in spec.get_arguments().items():
        if name == "model" and INSTANCE_SEPARATOR in value:
            lines.append(f"    model=estimator,  # define it first: your {spec.model_spec.title!r}")
        elif name == "corruptions" and value:
            lines.append("    corruptions=[")
            for corruption in value:
                arguments = ", ".join(f"{k}={v!r}" for k, v in corruption.to_record().items())
                lines.append(f"        vl.Corruption({arguments}),")
            lines.append("    ],")
        elif value != DEFAULT_ARGUMENTS[name] or name in ("model", "seed"):
            lines.append(f"    {name}={value!r},")
    body = "\n".join(lines)
    return f"import viewlab as vl\n\nrun = vl.train(\n{body}\n)\nprint(run.result().metrics)\n"


def format_cluster_summary(result: Result) -> str:
    """Describe the clusters that were found without labels, or return "" if none were sought."""
    if result.arrays.cluster_columns is None:
        return ""
    if result.clusters is None:
        if result.spec.n_clusters:
            return "All samples are in one cluster."
        return (
            "The data shows no clusters, beyond what one Gaussian or independent features would "
            "give. Any groups in a plot of the embedding may be artefacts."
        )
    sizes = result.clusters.value_counts()
    origin = "was set" if result.spec.n_clusters else "is an estimate, and you can set another"
    return (
        f"The embedding has {len(sizes):,} clusters of {sizes.min():,} to {sizes.max():,} samples. "
        f"Their number {origin}."
    )


def describe_dimensions(result: Result) -> str:
    """Describe which dimensions are shared or private, and whether that was tested."""
    arrays, strengths = result.arrays, result.arrays.view_strengths
    sentences = [
        factor_structure.describe_factor_structure(
            strengths, result.views, order_dimensions(arrays)
        )
    ]
    if not result.has_output(Output.RELATIONS):
        sentences.append("This is read from the scales, as the model has no W.")
    if arrays.true_relations:
        sentences.append(
            summaries.format_recovery(strengths, arrays.true_relations, result.metrics)
        )
    elif not arrays.is_screened:
        sentences.append(
            "This model fills its dimensions without a test against chance, and would on pure "
            "noise too, so that is no finding about the data. Today's default PDMF makes the test."
        )
    elif not strengths.any():
        sentences.append("No factor stands out from what independent noise would give.")
    if result.has_output(Output.RELATIONS) and result.has_output(Output.SCALES):
        scaled_only_count = int((arrays.scales.any(axis=0) & ~strengths.any(axis=0)).sum())
        if scaled_only_count:
            dimensions = format_count(scaled_only_count, "dimension")
            sentences.append(
                f"The classifier also uses {dimensions} where W is zero, which is no finding "
                "about the views."
            )
    return " ".join(sentences)
