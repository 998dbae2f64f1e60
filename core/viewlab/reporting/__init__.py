"""Charts, reports, exported figures and text summaries of datasets, runs and studies."""
