"""Traces that are kept, so that a job which has run once need not make them again."""
