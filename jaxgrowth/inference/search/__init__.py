"""A stepwise search among polynomial SDEs and linear mixed models, like for like."""
