"""Selecting and comparing edges in torch, for graphs of a model on any other device."""
