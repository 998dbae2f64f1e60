"""Support for custom estimators, whose interface docs/own-models.md specifies."""
