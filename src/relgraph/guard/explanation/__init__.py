"""Showing a person why a guard gave its verdict."""
