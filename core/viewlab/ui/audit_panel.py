"""A run's audit: its reference, summary and near duplicates, and its detection of corruption."""

import functools

import streamlit as st

from viewlab.audit.findings import MIN_AUDIT_SAMPLES, MISMATCH
from viewlab.datasets.dataset_import import find_catalogue_entry
from viewlab.execution.jobs import AuditJob
from viewlab.reporting import summaries
from viewlab.runs.dataset_lookup import load_named_dataset
from viewlab.runs.reference_audit import ReferenceAudit
from viewlab.runs.result import Result
from viewlab.runs.run import Run
from viewlab.text import escape_markdown
from viewlab.ui import active_run, components, navigation, run_forms
from viewlab.ui.polling import JobPoller
from viewlab.ui.url_widgets import UrlBoundWidgets

NO_REFERENCE = "-"  # not a valid name of a dataset
REFERENCE_HELP = (
    "By default, the audit decides by itself which samples are sound. If you have samples that "
    "are known to be sound, import them on the Data page and select them here."
)


def select_reference(result: Result, widgets: UrlBoundWidgets, poller: JobPoller) -> Result:
    """Render the selector of a trusted dataset, and return `result` as audited against it.

    While that audit is being computed, or if it fails, `result` keeps its own audit.
    """
    titles = {NO_REFERENCE: "None: select the sound samples from this data"} | {
        name: title
        for name, title in run_forms.get_dataset_titles().items()
        if not (entry := find_catalogue_entry(name)) or entry.is_available
    }
    label = "Trusted reference"
    name = widgets.render_select("reference", label, titles, width=380, help=REFERENCE_HELP)
    if name != NO_REFERENCE:
        with navigation.catch_page_errors():
            reference = load_named_dataset(name)
            audit = ReferenceAudit(result.id, name, reference.fingerprint)
            if poller.request_job(AuditJob(audit)):
                return _apply_audit(audit, result)
            if poller.is_waiting:
                st.caption("Auditing against the reference. Until then, this is the run's audit.")
    return result


@functools.lru_cache(maxsize=2)
def _apply_audit(audit: ReferenceAudit, result: Result) -> Result:
    """Return the same object on each rerun, because other caches have it as their key."""
    return audit.apply_to(result)


def render_duplicates(result: Result) -> None:
    """Render the pairs of near duplicates, if the audit found any."""
    if not (result.audit and result.audit.has_duplicates):
        return
    build_table = result.audit.duplicates
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader("Near duplicates", anchor=False, width="content")
        components.render_csv_download("These pairs", f"{result.spec.dataset}-pairs", build_table)
    components.render_table(build_table(), max_height=280)
    st.caption(
        "These samples are far closer to each other than to their other neighbours, in one view "
        "or in all. The similarity is 1 for equal values, and 0 for a random pair."
    )


def render_audit_summary(result: Result) -> None:
    """Render the audit's summary, or the reason why `result` has no audit."""
    audit = result.audit
    if audit is None and result.n_samples < MIN_AUDIT_SAMPLES:
        st.info(
            f"An audit requires at least {MIN_AUDIT_SAMPLES} samples to estimate the null "
            f"distribution; this run has {result.n_samples}."
        )
    elif audit is None:
        st.info("This run is from an earlier release, which had no audit. It is not modified.")
        if st.button("Train and audit it anew"):
            active_run.restart_run(Run(result.id))
    elif audit.flagged.any() or audit.label_flagged.any():
        summary = audit.summary()
        has_mismatch = (audit.flagged & (audit.problems == MISMATCH)).any(axis=1)
        has_two_views = result.arrays.present_mask.sum(axis=1) == 2
        if (has_mismatch & has_two_views).any():
            summary += " If a sample has only two views, either may be the mismatched one."
        st.warning(escape_markdown(summary), icon=":material/flag:")
    elif not audit.is_conclusive:
        st.info(escape_markdown(audit.summary()), icon=":material/help:")
    else:
        st.success(escape_markdown(audit.summary()), icon=":material/check_circle:")
    if description := describe_detection(result):
        st.markdown(escape_markdown(description))


def describe_detection(result: Result) -> str:
    """Return how well the audit and sigma detect any injected corruption, as sentences."""
    audit, arrays, metrics = result.audit, result.arrays, result.metrics
    sentences = []
    if audit and arrays.corrupted_mask[arrays.present_mask].any():
        scored_mask = arrays.present_mask & arrays.evaluation_mask[:, None]  # (n, V)
        flagged, corrupted = audit.flagged[scored_mask], arrays.corrupted_mask[scored_mask]
        sentences.append(summaries.format_detection_counts(flagged, corrupted, "corrupted views"))
    if "audit_auroc" in metrics:
        sentences.append(f"Its ranking has an AUROC of {metrics['audit_auroc']:.3f}.")
    if (
        audit
        and audit.label_p_values is not None
        and (mislabeled := arrays.mislabelled_mask) is not None
    ):
        sentences.append(
            summaries.format_detection_counts(audit.label_flagged, mislabeled, "wrong labels")
        )
    if "sigma_auroc" in metrics:
        sentences.append(summaries.format_sigma_detection(metrics, result.intervals))
    return " ".join(sentences)
