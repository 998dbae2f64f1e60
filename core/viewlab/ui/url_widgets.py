"""Widgets whose values are stored in the URL, so that a link or a refresh restores them.

Streamlit's `bind="query-params"` silently drops an invalid value. These widgets show a warning.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from viewlab.errors import SettingError
from viewlab.models.custom.custom_spec import EstimatorParameter
from viewlab.settings import Setting
from viewlab.text import escape_markdown
from viewlab.ui import query_params

MAX_TEXT_LENGTH = 500  # of a text input's value in a URL

# The values of a selection widget, or a mapping from each value to its title.
Options = Mapping[str, str] | Sequence[str]


@dataclass(frozen=True)
class UrlBoundWidgets:
    """A group of widgets, each of which is bound to a query parameter.

    Every `render_*` method takes the `name` of the query parameter and the widget's `label`, and
    returns the widget's value. A value that equals the default is omitted from the URL.

    Attributes
    ----------
    scope : str
        The prefix of the widgets' keys. Pages that use the same scope share the values.
    """

    scope: str

    def create_subscope(self, *dependencies: object) -> "UrlBoundWidgets":
        """Return a group that has separate values for each combination of `dependencies`."""
        return UrlBoundWidgets(":".join(map(str, (self.scope, *dependencies))))

    def get_value(self, name: str) -> Any:
        """Return a widget's value before it is rendered, or None if it has never been rendered."""
        return st.session_state.get(self._get_key(name))

    def set_value(self, name: str, value: Any) -> None:
        """Set a widget's value. Call this from a callback, or before the widget is rendered."""
        st.session_state[self._get_key(name)] = value

    def render_select(
        self,
        name: str,
        label: str,
        options: Options,
        default: str | None = None,
        widget: Callable[..., Any] = st.selectbox,
        **widget_options: Any,
    ) -> str:
        """Render a `widget` that selects one of `options`: initially `default`, or the first."""
        titles = _normalize_options(options)
        default = default if default in titles else next(iter(titles))
        self._apply_fallback(name, label, titles, default)
        if widget is st.segmented_control:
            widget_options["required"] = True
        return self._bind_widget(
            widget,
            name,
            default,
            lambda values: _validate_choices(name, values[-1:], titles)[0],
            label=label,
            options=list(titles),
            format_func=titles.get,
            **widget_options,
        )

    def render_multiselect(
        self,
        name: str,
        label: str,
        options: Options,
        default: Sequence[str] = (),
        **widget_options: Any,
    ) -> list[str]:
        """Render a multiselect. A selected value that is not in `options` is deselected."""
        titles = _normalize_options(options)
        if selected := self.get_value(name):
            self.set_value(name, [value for value in selected if value in titles])
        return self._bind_widget(
            st.multiselect,
            name,
            list(default),
            lambda values: _validate_choices(name, list(filter(None, values)), titles),
            label=label,
            options=list(titles),
            format_func=titles.get,
            **widget_options,
        )

    def render_text_input(
        self, name: str, label: str, default: str = "", **widget_options: Any
    ) -> str:
        """Render a single-line text input."""
        return self._bind_widget(
            st.text_input,
            name,
            default,
            lambda values: values[-1][:MAX_TEXT_LENGTH],
            label=label,
            max_chars=None,
            **widget_options,
        )

    def render_setting(
        self,
        name: str,
        label: str,
        setting: Setting,
        default: Any,
        slider_range: tuple[float, float] | None = None,
    ) -> Any:
        """Render the widget that suits the type of `setting`.

        A number gets a slider if `slider_range`, which is `(maximum, step)`, is passed or is
        declared by `setting`.
        """
        help_text, slider_range = (
            escape_markdown(setting.help),
            slider_range or setting.slider_range,
        )

        def parse_values(values: list[str]) -> Any:
            return setting.parse(name, values[-1])

        def bind_widget(widget: Callable[..., Any], **widget_options: Any) -> Any:
            return self._bind_widget(
                widget, name, default, parse_values, label=label, help=help_text, **widget_options
            )

        if isinstance(setting, EstimatorParameter):
            text = self.render_text_input(name, label, str(default), help=help_text)
            return setting.parse(name, text)
        if isinstance(setting.default, bool):
            return bind_widget(st.toggle)
        if setting.choices:
            choices = list(map(str, setting.choices))
            choice = self.render_select(name, label, choices, str(default), help=help_text)
            return setting.parse(name, choice)
        if slider_range:
            return bind_widget(_render_slider, setting=setting, slider_range=slider_range)
        # The input has no bounds, because outside them it would turn red and still return its last
        # valid value. The object that is built from the setting validates it instead.
        if isinstance(setting.default, int):
            return bind_widget(st.number_input, step=1, format="%d")
        return bind_widget(
            st.number_input, step=10.0 ** _get_decimal_exponent(default), format="%g"
        )

    def _get_key(self, name: str) -> str:
        return f"{self.scope}:{name}"

    def _bind_widget(
        self,
        widget: Callable[..., Any],
        name: str,
        default: Any,
        parse_values: Callable[[list[str]], Any],
        **widget_options: Any,
    ) -> Any:
        """Set the value from the incoming URL, render `widget`, and write the value to the URL."""
        key = self._get_key(name)
        url_values = query_params.pop_query_param(name)
        if not query_params.is_widget_restored(key):
            if url_values is not None or key not in st.session_state:
                self.set_value(name, default)
            if url_values:
                try:
                    self.set_value(name, parse_values(url_values))
                except SettingError as error:
                    st.warning(escape_markdown(f"Part of the link was ignored: {error}"))
        value = widget(key=key, persist_state="session", **widget_options)
        if value != default:
            query_params.set_query_param(name, *(value if isinstance(value, list) else [value]))
        return value

    def _apply_fallback(
        self, name: str, label: str, titles: Mapping[str, str], default: str
    ) -> None:
        """Select `default` while the user's choice is not in `titles`, and later restore it."""
        state, key = st.session_state, self._get_key(name)
        fallback_key, titles_key = f"{key}:fallback", f"{key}:titles"
        value = state.get(key, default)
        preferred, fallback = state.pop(fallback_key, (None, None))
        if value not in titles:
            preferred, value = value, default
            self.set_value(name, default)
            if not query_params.has_query_param(name):
                preferred_title = state.get(titles_key, {}).get(preferred, preferred)
                message = (
                    f"{label}: “{preferred_title}” is not available, so “{titles[default]}” is "
                    "selected."
                )
                st.toast(escape_markdown(message))
        elif value != fallback:  # the user has selected another value since the fallback
            preferred = None
        if preferred in titles:
            self.set_value(name, preferred)
        elif preferred is not None:
            state[fallback_key] = preferred, value
        state[titles_key] = titles


def _render_slider(
    key: str, setting: Setting, slider_range: tuple[float, float], **widget_options: Any
) -> Any:
    """Render a slider whose maximum grows to include a larger value from the URL."""
    state, value_type, maximum_key = st.session_state, type(setting.default), f"{key}:maximum"
    default_maximum, step = slider_range
    maximum = value_type(max(default_maximum, state.get(key, 0), state.get(maximum_key, 0)))
    state[maximum_key] = maximum
    return st.slider(
        key=key,
        min_value=value_type(setting.low),
        max_value=maximum,
        step=value_type(step),
        format="%g",
        **widget_options,
    )


def _get_decimal_exponent(value: float) -> int:
    """Return the exponent of `value` in scientific notation, or -1 for zero."""
    return int(f"{value or 0.1:e}".partition("e")[2])


def _normalize_options(options: Options) -> dict[str, str]:
    """Return the title of each option, by value."""
    return dict(options) if isinstance(options, Mapping) else {value: value for value in options}


def _validate_choices(name: str, values: list[str], titles: Mapping[str, str]) -> list[str]:
    """Return the distinct `values`, or raise a `SettingError` if one is not a key of `titles`."""
    for value in values:
        if value not in titles:
            raise SettingError(
                f"{name} must be one of {', '.join(list(titles)[:30])}, not {value[:60]!r}."
            )
    return list(dict.fromkeys(values))
