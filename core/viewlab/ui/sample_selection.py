"""The selected samples of a run. The selection persists across pages, and is stored in the URL."""

import base64
import zlib
from dataclasses import dataclass

import numpy as np
import streamlit as st

from viewlab.runs.result import Result
from viewlab.text import escape_markdown
from viewlab.ui import query_params


@dataclass(frozen=True)
class Selection:
    """A subset of the samples of one run.

    Attributes
    ----------
    run_id : str
        The run.
    rows : ndarray of shape (n_selected,)
        The indices of the samples.
    query_value : str
        The selection's encoding in the URL: a compressed bit mask, or `sigma,VIEW,LOW,HIGH`.
    description : str
        How the samples were selected, as a phrase that follows "selected".
    view_index : int or None
        For a selection by sigma, the view.
    sigma_range : tuple of float or None
        For a selection by sigma, the inclusive bounds.
    """

    run_id: str
    rows: np.ndarray
    query_value: str
    description: str
    view_index: int | None = None
    sigma_range: tuple[float, float] | None = None


def get_selection(result: Result) -> Selection | None:
    """Return the session's selection if it belongs to `result`."""
    selection = st.session_state.get("selection")
    return selection if selection and selection.run_id == result.id else None


def get_selected_rows(result: Result) -> np.ndarray | None:
    """Return the indices of the selected samples of `result`, or None without a selection."""
    return selection.rows if (selection := get_selection(result)) else None


def clear_selection() -> None:
    st.session_state["selection"] = None


def select_points(result: Result, rows: list[int], is_additive: bool) -> None:
    """Select the samples `rows`. If `is_additive`, the current selection remains selected too."""
    mask = np.isin(np.arange(result.n_samples), rows)
    if is_additive and (previous := get_selection(result)):
        mask[previous.rows] = True
    query_value = base64.urlsafe_b64encode(zlib.compress(np.packbits(mask).tobytes())).decode()
    selection = Selection(result.id, np.flatnonzero(mask), query_value, "on the plot")
    st.session_state["selection"] = selection if mask.any() else None


def select_sigma_range(result: Result, view_index: int, low: float, high: float) -> None:
    """Select the samples whose sigma in one view is between `low` and `high`, inclusive."""
    sigma = result.arrays.sigma[:, view_index]
    st.session_state["selection"] = Selection(
        result.id,
        rows=np.flatnonzero((sigma >= low) & (sigma <= high)),
        query_value=f"sigma,{view_index},{low:g},{high:g}",
        description=f"by sigma of {result.views[view_index]}, from {low:g} to {high:g}",
        view_index=view_index,
        sigma_range=(low, high),
    )


def restore_selection(result: Result) -> None:
    """Apply the URL's `selected` parameter, and warn if it is invalid for `result`."""
    if (query_values := query_params.pop_query_param("selected")) is not None:
        clear_selection()
    for query_value in query_values or ():
        try:
            _apply_query_value(result, query_value)
        except (ValueError, LookupError, zlib.error):
            st.warning("Part of the link was ignored: its selection does not fit this run.")


def _apply_query_value(result: Result, query_value: str) -> None:
    if query_value.startswith("sigma,"):
        _, view_index, low, high = query_value.split(",")
        select_sigma_range(result, int(view_index), float(low), float(high))
        return
    byte_count = (result.n_samples + 7) // 8
    # The limit bounds the memory use. One extra byte makes `reshape` reject a longer mask.
    packed = zlib.decompressobj().decompress(base64.urlsafe_b64decode(query_value), byte_count + 1)
    mask = np.unpackbits(np.frombuffer(packed, np.uint8).reshape(byte_count))
    select_points(result, np.flatnonzero(mask).tolist(), is_additive=False)


def render_sigma_slider(result: Result, view_index: int, page: str) -> None:
    """Render a slider that selects samples by their sigma in one view.

    Changing `view_index` on the same `page` clears a selection that the slider made.
    """
    state, selection = st.session_state, get_selection(result)
    was_set_by_slider = selection and state.get("sigma_slider_target") == (
        page,
        selection.view_index,
    )
    if selection and was_set_by_slider and selection.view_index != view_index:
        clear_selection()
    state["sigma_slider_target"] = page, view_index
    sigma = result.arrays.sigma[:, view_index]
    if np.isnan(sigma).all():
        return
    maximum = float(np.ceil(100 * np.nanmax(sigma)) + 1) / 100
    key, sigma_range = f"sigma:{result.id}:{view_index}", (0.0, maximum)
    if selection and selection.sigma_range and selection.view_index == view_index:
        sigma_range = selection.sigma_range
    if state.get(key) != sigma_range:
        state[key] = tuple(np.clip(np.nan_to_num(sigma_range), 0, maximum).tolist())

    def update_selection() -> None:
        if state[key] == (0, maximum):
            clear_selection()
        else:
            select_sigma_range(result, view_index, *state[key])

    label = f"Select by sigma of {escape_markdown(result.views[view_index])}"
    st.slider(label, 0.0, maximum, step=0.01, key=key, on_change=update_selection)
