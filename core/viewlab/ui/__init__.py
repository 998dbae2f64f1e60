"""The Streamlit app's server, widgets and panels, which the scripts in `pages/` compose."""
