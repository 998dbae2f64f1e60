"""PDMF: supervised fusion of views, with sparse relations between views and latent dimensions."""
