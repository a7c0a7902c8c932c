"""The built-in attacks' code. Their settings are in `attacks.built_in`."""
