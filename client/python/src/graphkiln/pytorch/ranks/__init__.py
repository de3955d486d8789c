"""Checks that the ranks of a job issue collectives that match."""
