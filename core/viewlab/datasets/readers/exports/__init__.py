"""Readers for the exports of specific data portals and instruments."""
