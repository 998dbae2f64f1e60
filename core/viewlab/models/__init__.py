"""DUA-Nets, PDMF, the baselines and custom estimators, and the registry that names them."""
