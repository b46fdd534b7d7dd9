"""Differential privacy for a site's patients: the accounts, the noise and the ledger."""
