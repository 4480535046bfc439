"""Defects, rulings, blockers and standing."""
