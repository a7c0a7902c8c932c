"""The jobs. Each reads its files, calls the library, and writes an artifact."""
