"""Every stage and interface, timed beside its peer. See docs/speed.md."""
